//! `gatelab check`: would this stack take my manifests, and what would it do with them?

use super::bundle::{Bundle, BundleArgs};
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use crate::error::{Error, Result};
use crate::outcome::{Outcome, Recorder, Run};
use crate::sandbox::survey::{self, Deployed, Survey};
use crate::sandbox::{Sandbox, SandboxTarget, with_sandbox};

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
    pub bundle: BundleArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (session, bundle, runs) = survey("check", &args, |_, _, _| {}).await?;
    bundle.finish(session, runs)
}

/// Checks the manifests, and shows `seen` the result while the sandbox is still there.
pub async fn survey(
    command: &'static str,
    args: &Args,
    mut seen: impl FnMut(&Sandbox, &Deployed<'_>, &Survey),
) -> Result<(Session, Bundle, Vec<Run>)> {
    if args.sandbox.kubeconfig.is_some() {
        let error = Error::input(
            "manifests go in under their own names, which on a cluster of yours could replace live objects",
        );
        return Err(error.help("leave out --kubeconfig; to check what that cluster holds, pipe `kubectl get ... -o yaml` to `gatelab check -`"));
    }
    // Standard input is read before signals are caught, so that Ctrl-C still ends a wait for it.
    let manifests = args.input.read(&args.source.fetcher(&args.source.config()?)?).await?;
    let session = Session::open(&args.source, &args.reports)?;
    let request = args.stack.request(&session.config);
    let mut plan = session.plan(&args.sandbox, &request).await?;
    let mut configured = plan.stack.clone();
    manifests.configure(&mut configured);
    let mut bundle = args.bundle.open(command)?;
    bundle.plan(&mut plan)?;
    bundle.manifests(&manifests);

    let mut runs = if manifests.objects.is_empty() {
        let recorder = Recorder::new(session.context.listener.clone(), &plan.stack.id(), plan.requested.clone());
        recorder.update(|run| run.skipped.clone_from(&manifests.skipped));
        recorder.findings(manifests.findings.iter().cloned());
        recorder.update(|run| run.reason = Some("the manifests hold no object of Gateway API or Envoy Gateway".into()));
        recorder.finish()
    } else {
        if let SandboxTarget::New { .. } = plan.place {
            plan.stack = configured.clone();
        }
        let work = async |sandbox: &Sandbox| {
            if !args.sandbox.keep {
                sandbox.defer(survey::sweep(sandbox));
            }
            let look = async {
                let deployed = survey::deploy(sandbox, &manifests).await?;
                let survey = sandbox.recorder.phase("probes", survey::observe(sandbox, &deployed)).await?;
                survey.record(&deployed, &sandbox.recorder);
                seen(sandbox, &deployed, &survey);
                sandbox.recorder.findings(survey.findings);
                Ok(())
            };
            if configured.controller && configured != sandbox.stack() {
                sandbox.with_controller(&configured, look).await
            } else {
                look.await
            }
        };
        with_sandbox(&session.context, &plan, work).await
    };
    for run in runs.iter_mut().filter(|run| run.outcome == Outcome::Skip && run.validated.is_some()) {
        run.reason = Some("no route was checked".into());
    }
    Ok((session, bundle, runs))
}
