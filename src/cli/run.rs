//! `gatelab run`: a sandbox, the scenarios, and a verdict.

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::output::ReportArgs;
use super::session::{RunArgs, SandboxArgs, Session};
use crate::commands::run;
use crate::error::Result;
use crate::sandbox::with_sandbox;
use crate::scenario;

#[derive(clap::Args)]
pub struct Args {
    /// Built-in suites, scenario files, or folders of them [default: every built-in suite]
    #[arg(value_name = "SUITE|FILE|DIR")]
    targets: Vec<String>,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    bundle: BundleArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let scenarios = scenario::load(&args.targets, args.run.filter.as_deref())?;
    let session = Session::open(&args.source, &args.reports)?;
    let mut plan = session.plan(&args.sandbox, &args.stack.request(&session.config)).await?;
    let mut bundle = args.bundle.open("run")?;
    bundle.plan(&mut plan)?;
    bundle.scenarios(None, &args.targets, &scenarios)?;
    bundle.options(&args.run, &session.config);
    let options = run::Options { final_work: true, ..args.run.options(&session.config) };
    let runs = with_sandbox(&session.context, &plan, async |sandbox| run::run(sandbox, &scenarios, &options).await);
    let runs = runs.await;
    bundle.finish(session, runs)
}
