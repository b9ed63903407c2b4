//! `gatelab run`: a sandbox, the scenarios, and a verdict.

use std::path::PathBuf;

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::output::ReportArgs;
use super::scenarios;
use super::session::{RunArgs, SandboxArgs, Session};
use super::watch::WatchArgs;
use crate::commands::run;
use crate::commands::watch::{Files, Watch};
use crate::model::error::{Error, Result};
use crate::project::{Project, Target};
use crate::sandbox::{SandboxTarget, with_sandbox};
use crate::scenario;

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
    /// Use a cluster of your own, which runs Envoy Gateway already
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sandbox", "keep"])]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
    #[command(flatten)]
    bundle: BundleArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

impl Args {
    fn project<'s>(&self, session: &'s Session) -> Project<'s> {
        let mut project = session.project(&self.sandbox);
        project.placement.kubeconfig.clone_from(&self.kubeconfig);
        project.placement.context.clone_from(&self.context);
        project
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    if args.watch.watch {
        return Box::pin(run_on_each_save(&args)).await;
    }
    let mut scenarios = scenario::load(&args.targets, args.run.filter.as_deref())?;
    let session = scenarios::open_session(&scenarios, &args.source, &args.reports)?;
    let named = args.stack.request(&session.config);
    let target = session.load(false, args.project(&session).load_scenarios(&mut scenarios, &named)).await?;
    let Some(Target { manifests, pinned, mut plan }) = target else { return Ok(Exit::Interrupted) };
    if let SandboxTarget::New { .. } = plan.place {
        manifests.configure(&mut plan.stack);
    }
    let mut bundle = args.bundle.open("run")?;
    bundle.plan(&mut plan)?;
    bundle.scenarios(None, &args.targets, &scenarios)?;
    args.run.add_to(&mut bundle, &session.config);
    let options = run::Options { final_work: true, ..args.run.options(&session.config) };
    let runs = with_sandbox(&session.context, &plan, async |sandbox| run::run(sandbox, &scenarios, &options).await);
    let mut runs = runs.await;
    pinned.explain(&mut runs);
    session.finish_with_bundle(&bundle, runs)
}

async fn run_on_each_save(args: &Args) -> Result<Exit> {
    let read = || scenario::load(&args.targets, args.run.filter.as_deref());
    let paths: Vec<PathBuf> = args.targets.iter().map(PathBuf::from).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        // A misspelt name has an error of its own.
        read()?;
        return Err(Error::input("--watch needs a scenario file or folder of your own"));
    }
    let session = Session::before_loading(args.source.config()?, &args.source, &args.reports)?;
    let session = session.judged_by(&VerdictArgs::default());
    let named = args.stack.request(&session.config);
    let options = args.run.options(&session.config);
    let start = async |watch: Watch<'_>| watch.scenarios(read, &named, &options).await;
    session.watch("run", &args.project(&session), &named, Files::named("--watch", &paths)?, start).await
}
