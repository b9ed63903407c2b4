//! `gatelab run`: a sandbox, the scenarios, and a verdict.

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::output::ReportArgs;
use super::scenarios;
use super::session::{RunArgs, SandboxArgs, Session};
use super::watch::WatchArgs;
use crate::commands::run;
use crate::model::error::Result;
use crate::sandbox::{SandboxTarget, with_sandbox};

#[derive(clap::Args)]
#[command(mut_arg("watch", |argument| argument.conflicts_with("bundle")))]
pub struct Args {
    /// Built-in suites, scenario files, or folders of them [default: every built-in suite]
    #[arg(value_name = "SUITE|FILE|DIR")]
    pub targets: Vec<String>,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub stack: StackArgs,
    #[command(flatten)]
    pub sandbox: SandboxArgs,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
    #[command(flatten)]
    bundle: BundleArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    if args.watch.watch {
        return Box::pin(super::watch::run(&args)).await;
    }
    let (scenarios, clusters) =
        scenarios::load(&args.targets, args.run.filter.as_deref(), &args.source, &args.stack).await?;
    let mut session = Session::open(&args.source, &args.reports)?;
    if !clusters.is_empty() {
        session = session.judged_by(&VerdictArgs::default());
    }
    let pinned = scenarios::stack_for(&clusters, &args.stack, &session, &args.sandbox)?;
    let mut plan = session.plan(&args.sandbox, &pinned.request).await?;
    if let (Some(manifests), SandboxTarget::New { .. }) = (scenarios::shared_manifests(&scenarios), &plan.place) {
        manifests.configure(&mut plan.stack);
    }
    let mut bundle = args.bundle.open("run")?;
    bundle.plan(&mut plan)?;
    bundle.scenarios(None, &args.targets, &scenarios)?;
    bundle.options(&args.run, &session.config);
    let options = run::Options { final_work: true, ..args.run.options(&session.config) };
    let runs = with_sandbox(&session.context, &plan, async |sandbox| run::run(sandbox, &scenarios, &options).await);
    let mut runs = runs.await;
    pinned.explain(&mut runs);
    bundle.finish(session, runs)
}
