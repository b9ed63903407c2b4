//! `gatelab exec`: a command of the user's, against a sandbox.

use std::ffi::OsString;
use std::sync::Arc;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::output::ReportArgs;
use super::session::{ProviderArgs, SandboxArgs, Session};
use crate::commands::exec::UserCommand;
use crate::model::error::{Error, Result};
use crate::model::outcome::Outcome;
use crate::sandbox::{Context, Plan, SandboxTarget};

#[derive(clap::Args)]
#[group(id = "exec")]
pub struct Args {
    /// It gets KUBECONFIG, KUBE_CONFIG_PATH and the stack's versions, and beside `serve` the proxy and its CA
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    /// Use a sandbox that is running; with --keep, start it if it is not there
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Leave the sandbox running
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let command = UserCommand::find(args.command)?;
    let session = Session::open(&args.source, &ReportArgs::default())?;
    let place = SandboxArgs { new: args.provider, sandbox: args.sandbox, keep: args.keep };
    let plan = session.project(&place).placement.plan(&session.catalog, &args.stack.request(&session.config)).await?;
    let mut context = session.context.clone();
    if matches!(plan.place, SandboxTarget::Kept(_)) {
        // There is nothing to wait for, so the command's output is all that is shown.
        context = Context { listener: Arc::new(|_, _| {}), ..context };
    }
    let (runs, code) = command.run(&context, &Plan { as_found: true, is_beside_others: true, ..plan }).await;
    if context.interrupt.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    match (runs.iter().find(|run| run.outcome >= Outcome::Fail), code) {
        (None, Some(code)) => Ok(Exit::OfCommand(code)),
        (Some(run), _) if run.bad_input => Err(Error::input(run.reason.clone().unwrap_or_default())),
        (run, _) => {
            // Standard output is the command's, so no summary is printed there.
            let findings =
                run.iter().flat_map(|run| &run.findings).filter(|it| it.is_error()).map(|it| it.message.clone());
            let causes: Vec<String> = run.and_then(|run| run.reason.clone()).into_iter().chain(findings).collect();
            Err(Error::environment(causes.join("\n")))
        }
    }
}
