//! `gatelab check`: would this stack take my manifests, and what would it do with them?

use super::bundle::{BundleArgs, ReductionArgs};
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{InputArgs, first_in_use};
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use super::watch::WatchArgs;
use crate::commands::check;
use crate::commands::watch::{Files, Watch};
use crate::model::error::Result;
use crate::project::Target;
use crate::sandbox::{Checked, Deployed};

#[derive(clap::Args)]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running, with the manifests on it")))]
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
    #[command(flatten)]
    reduction: ReductionArgs,
}

/// `record` has the other flags too.
#[derive(clap::Args)]
#[command(mut_arg("watch", |argument| argument.conflicts_with("bundle")))]
pub struct Command {
    #[command(flatten)]
    args: Args,
    #[command(flatten)]
    watch: WatchArgs,
}

pub async fn run(Command { mut args, watch }: Command) -> Result<Exit> {
    args.input.require(&args.source.config()?)?;
    if watch.watch { Box::pin(check_on_each_save(&args)).await } else { check("check", &args, |_, _| {}).await }
}

async fn check_on_each_save(args: &Args) -> Result<Exit> {
    let files = Files::named("--watch", &args.input.paths(&args.source.config()?))?;
    let session = Session::before_loading(args.source.config()?, &args.source, &args.reports)?.judged_by(&args.verdict);
    let input = args.input.input(&session.config, args.input.stack(&args.stack, &session.config), Some("--watch"))?;
    let start = async |watch: Watch<'_>| watch.check(&input).await;
    session.watch("check", &session.project(&args.sandbox), &input.named, files, start).await
}

/// Checks each cluster's manifests, and shows `seen` each result while its sandbox is still there.
pub async fn check(command: &'static str, args: &Args, mut seen: impl FnMut(&Deployed, &Checked)) -> Result<Exit> {
    let session = Session::before_loading(args.source.config()?, &args.source, &args.reports)?.judged_by(&args.verdict);
    let needs_one_cluster = first_in_use([
        ("record", command == "record"),
        ("--keep", args.sandbox.keep),
        ("--bundle", args.bundle.is_wanted()),
    ]);
    let input = args.input.input(&session.config, args.input.stack(&args.stack, &session.config), needs_one_cluster)?;
    let Some(targets) = session.load(args.input.has_pipe(), session.project(&args.sandbox).load(&input)).await? else {
        return Ok(Exit::Interrupted);
    };

    let mut bundle = args.bundle.open(command)?;
    let mut runs = Vec::new();
    for Target { manifests, pinned, mut plan } in targets {
        bundle.plan(&mut plan)?;
        bundle.manifests(&manifests);
        let mut own = check::run(&session.context, &plan, manifests.clone(), args.sandbox.keep, &mut seen).await;
        let rerun = async |manifests| check::run(&session.context, &plan, manifests, false, |_, _| {}).await;
        Box::pin(bundle.reduce(args.reduction.reduction(), &session.context, &plan.stack, &manifests, &own, rerun))
            .await?;
        pinned.explain(&mut own);
        runs.extend(own);
        if session.context.interrupt.is_cancelled() {
            break;
        }
    }
    session.finish_with_bundle(&bundle, runs)
}
