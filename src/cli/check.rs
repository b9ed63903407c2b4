//! `gatelab check`: would this stack take my manifests, and what would it do with them?

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::InputArgs;
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use crate::commands::check::{self, Checked, Deployed};
use crate::error::{Error, Result};
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
#[command(mut_arg("manifests", |argument| argument.required(true)))]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running, with the manifests on it")))]
#[command(mut_arg("kubeconfig", |argument| argument.hide(true)), mut_arg("context", |argument| argument.hide(true)))]
#[group(id = "check")]
pub struct Args {
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    pub stack: StackArgs,
    #[command(flatten)]
    pub sandbox: SandboxArgs,
    #[command(flatten)]
    pub source: SourceArgs,
    #[command(flatten)]
    pub reports: ReportArgs,
    #[command(flatten)]
    pub verdict: VerdictArgs,
    #[command(flatten)]
    pub bundle: BundleArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    check("check", &args, |_, _, _| {}).await
}

/// Checks the manifests, and shows `seen` the result while the sandbox is still there.
pub async fn check(
    command: &'static str,
    args: &Args,
    seen: impl FnOnce(&Sandbox, &Deployed, &Checked),
) -> Result<Exit> {
    if args.sandbox.kubeconfig.is_some() {
        let error = Error::input(
            "manifests go in under their own names, which on a cluster of yours could replace live objects",
        );
        return Err(error.help("leave out --kubeconfig; to check what that cluster holds, pipe `kubectl get ... -o yaml` to `gatelab check -`"));
    }
    // Standard input is read before signals are caught, so that Ctrl-C still ends a wait for it.
    let manifests = args.input.read(&args.source.fetcher(&args.source.config()?)?).await?;
    let session = Session::open(&args.source, &args.reports)?.judged_by(&args.verdict);
    let request = args.stack.request(&session.config);
    let mut plan = session.plan(&args.sandbox, &request).await?;
    let mut bundle = args.bundle.open(command)?;
    bundle.plan(&mut plan)?;
    bundle.manifests(&manifests);
    let runs = check::run(&session.context, &plan, manifests.into(), args.sandbox.keep, seen).await;
    bundle.finish(session, runs)
}
