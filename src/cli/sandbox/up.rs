//! `gatelab up`: starts a sandbox and leaves it running.

use crate::cli::exit::Exit;
use crate::cli::flags::{SourceArgs, StackArgs};
use crate::cli::output::ReportArgs;
use crate::cli::session::{ProviderArgs, Session};
use crate::model::error::Result;
use crate::model::outcome::Outcome;
use crate::project::{self, DEFAULT_SANDBOX};
use crate::sandbox::store::SandboxDir;
use crate::sandbox::{Plan, with_sandbox};

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name
    #[arg(default_value = DEFAULT_SANDBOX)]
    name: String,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let dir = SandboxDir::named(&args.name)?;
    if dir.exists() {
        return Err(dir.in_use());
    }
    let session = Session::open(&args.source, &args.reports)?;
    let request = args.stack.request(&session.config);
    let stack = project::resolve(&session.catalog, &request)?;
    let mut placement = session.placement(&args.provider);
    placement.sandbox = Some(args.name);
    placement.keep = true;
    let place = placement.new_sandbox().await?;
    let plan = Plan::new(stack, request.requested(), place);
    let runs = with_sandbox(&session.context, &plan, async |sandbox| {
        sandbox.recorder.update(|run| run.outcome = Outcome::Pass);
        sandbox.recorder.note(format!("for kubectl: export KUBECONFIG=\"$(gatelab kubeconfig {})\"", dir.name));
        Ok(())
    });
    let runs = runs.await;
    session.finish("up", runs)
}
