//! `check`: puts users' manifests on a sandbox, and judges what the stack makes of them.

use std::sync::Arc;

use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::fidelity;
use crate::analysis::snapshot::map::Map;
use crate::model::error::Result;
use crate::model::k8s::Manifests;
use crate::model::outcome::{Coverage, Outcome, Recorder, Run, Share};
use crate::sandbox::{
    self, Checked, Context, Deployed, Deployment, Plan, Sandbox, SandboxTarget, Update, recording, with_sandbox,
};

pub const NO_OBJECTS: &str = "the manifests hold no object of Gateway API or Envoy Gateway";

/// Checks the manifests, and shows `seen` the result while the sandbox is still there.
pub async fn run(
    context: &Context,
    plan: &Plan,
    manifests: Arc<Manifests>,
    keep: bool,
    seen: impl FnOnce(&Deployed, &Checked),
) -> Vec<Run> {
    if manifests.objects.is_empty() {
        return without_objects(context.recorder(plan), &manifests);
    }
    let replayed = recording::replay(context, plan, async |recorder, mut recording| {
        let desired = prepare(recorder, manifests.clone(), recording.settings.as_ref());
        let (probes, checked) = recording.next_check(&desired, Vec::new())?;
        recorder.findings(checked.assessment.findings.iter().cloned());
        record_tables(recorder, &desired, &probes, &checked);
        Ok(())
    });
    let work = async |sandbox: &Sandbox| {
        let mut deployment = Deployment::default();
        let (deployed, checked) = deploy_and_check(sandbox, &mut deployment, manifests.clone()).await?;
        record_tables(&sandbox.recorder, &deployed.desired, &deployed.probes, &checked);
        let settings = sandbox.settings(manifests.names_addresses());
        recording::save(sandbox, settings.as_ref(), &[(&checked.stack, &checked.snapshot)], &[])?;
        if keep {
            deployed.refill_limits(sandbox, &checked).await?;
            sandbox.remember(&deployed.desired, &checked.snapshot).await?;
        }
        seen(deployed, &checked);
        Ok(())
    };
    let mut runs = match replayed.await {
        Some(runs) => runs,
        None => with_manifests(context, plan, &manifests, keep, work).await,
    };
    for run in runs.iter_mut().filter(|run| run.outcome == Outcome::Skip && run.validated.is_some()) {
        run.reason = Some("no route was checked".into());
    }
    runs
}

/// The run for an input with nothing to deploy. It still says what could not be read.
fn without_objects(recorder: Recorder, manifests: &Manifests) -> Vec<Run> {
    let coverage = Coverage {
        routes: Share { covered: 0, of: manifests.unread.routes },
        unread_sources: manifests.unread.sources,
        unread_policies: manifests.unread.policies.clone(),
        ..Coverage::default()
    };
    recorder.findings(manifests.findings.iter().cloned());
    recorder.update(|run| {
        run.skipped.clone_from(&manifests.skipped);
        run.coverage = (coverage != Coverage::default()).then_some(coverage);
        run.reason = Some(NO_OBJECTS.into());
    });
    recorder.finish()
}

/// Adapts the manifests to a sandbox, and adds to the current run what was skipped or stood in for.
pub fn prepare(recorder: &Recorder, manifests: Arc<Manifests>, settings: Option<&SandboxSettings>) -> Arc<Desired> {
    let desired = Desired::new(manifests, settings);
    recorder.update(|run| run.skipped.clone_from(&desired.manifests.skipped));
    recorder.findings(desired.findings.iter().cloned());
    desired.into()
}

/// Deploys and checks the manifests, and adds the findings to the current run.
pub async fn deploy_and_check<'d>(
    sandbox: &Sandbox,
    deployment: &'d mut Deployment,
    manifests: Arc<Manifests>,
) -> Result<(&'d mut Deployed, Checked)> {
    let settings = sandbox.settings(manifests.names_addresses());
    let desired = prepare(&sandbox.recorder, manifests, settings.as_ref());
    let deployed = deployment.deploy(sandbox, desired, Update::AsNew).await?;
    let checked = sandbox.recorder.phase("probes", deployed.check(sandbox)).await?;
    sandbox.recorder.findings(checked.assessment.findings.iter().cloned());
    fidelity::record(&sandbox.recorder, &deployed.desired.manifests, &checked.snapshot);
    Ok((deployed, checked))
}

/// Adds the table of requests, the coverage and the map to the current run.
pub fn record_tables(recorder: &Recorder, desired: &Desired, probes: &Probes, checked: &Checked) {
    recorder.update(|run| checked.assessment.record(run));
    if checked.snapshot.controller {
        let map = Map::new(desired, probes, &checked.snapshot).entries();
        recorder.update(|run| run.map = map);
    }
}

/// Does `work` on a sandbox whose controller has the manifests' own settings. With `keep`, what it deploys stays.
pub async fn with_manifests(
    context: &Context,
    plan: &Plan,
    manifests: &Manifests,
    keep: bool,
    work: impl AsyncFnOnce(&Sandbox) -> Result<()>,
) -> Vec<Run> {
    let mut configured = plan.stack.clone();
    manifests.configure(&mut configured);
    let mut plan = plan.clone();
    if let SandboxTarget::New { .. } = plan.place {
        plan.stack = configured.clone();
    }
    let work = async |sandbox: &Sandbox| {
        if !keep {
            sandbox.defer(sandbox::remove_manifests(sandbox));
        }
        let work = Box::pin(work(sandbox));
        if configured.controller && configured != sandbox.stack() {
            sandbox.with_controller(&configured, work).await
        } else {
            work.await
        }
    };
    with_sandbox(context, &plan, work).await
}
