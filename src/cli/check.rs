//! `gatelab check`: would this stack take my manifests, and what would it do with them?

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{self, InputArgs};
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use super::watch::WatchArgs;
use crate::commands::check::{self, Checked, Deployed};
use crate::model::error::{Error, Result};
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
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
    if watch.watch {
        return Box::pin(super::watch::check(&args)).await;
    }
    check("check", &args, |_, _, _| {}).await
}

/// Checks each cluster's manifests, and shows `seen` the first result while the sandbox is still there.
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
    let config = args.source.config()?;
    let named = args.stack.request(&config);
    let clusters = args.input.read(&args.source.fetcher(&config)?, &named).await?;
    for (what, applies) in
        [("record", command == "record"), ("--keep", args.sandbox.keep), ("--bundle", args.bundle.is_wanted())]
    {
        if applies {
            input::require_one(&clusters, what)?;
        }
    }
    let session = Session::open(&args.source, &args.reports)?.judged_by(&args.verdict);
    let mut plans = Vec::new();
    for cluster in &clusters {
        let pinned = input::stack_for(cluster, &named, &session, &args.sandbox)?;
        plans.push((session.plan(&args.sandbox, &pinned.request).await?.for_cluster(&cluster.name), pinned));
    }
    let (mut bundle, mut runs, mut seen) = (args.bundle.open(command)?, Vec::new(), Some(seen));
    for (cluster, (mut plan, pinned)) in clusters.into_iter().zip(plans) {
        bundle.plan(&mut plan)?;
        bundle.manifests(&cluster.manifests);
        let seen = |sandbox: &Sandbox, deployed: &Deployed, checked: &Checked| {
            seen.take().map_or((), |seen| seen(sandbox, deployed, checked))
        };
        let mut own = check::run(&session.context, &plan, cluster.manifests.into(), args.sandbox.keep, seen).await;
        pinned.explain(&mut own);
        runs.extend(own);
        if session.context.interrupt.is_cancelled() {
            break;
        }
    }
    bundle.finish(session, runs)
}
