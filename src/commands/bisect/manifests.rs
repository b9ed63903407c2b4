//! Tries manifests on one release of a bisection. A release is bad if it brings an error or an answer that the good one
//! does not have.

use std::collections::HashSet;
use std::sync::Arc;

use crate::analysis::prepare::Desired;
use crate::analysis::snapshot::faults::Fault;
use crate::analysis::snapshot::{Snapshot, upgrade};
use crate::commands::check::with_manifests;
use crate::model::k8s::Manifests;
use crate::model::outcome::Run;
use crate::model::pair::Pair;
use crate::sandbox::{Context, Deployment, Plan, Sandbox, Update};

/// What the good release made of the manifests.
pub struct Baseline {
    snapshot: Snapshot,
    faults: HashSet<Fault>,
}

/// The first attempt fills in `baseline`, and the later ones are held against that.
pub async fn attempt(
    context: &Context,
    plan: &Plan,
    manifests: &Arc<Manifests>,
    baseline: &mut Option<Box<Baseline>>,
) -> Run {
    let mut first = None;
    let work = async |sandbox: &Sandbox| {
        let recorder = &sandbox.recorder;
        let desired = Desired::new(manifests.clone(), sandbox.settings(manifests.names_addresses()).as_ref());
        let mut deployment = Deployment::default();
        let deployed = deployment.deploy(sandbox, desired.into(), Update::AsNew).await?;
        let checked = recorder.phase("probes", deployed.check(sandbox)).await?;
        let mut errors = Vec::from_iter(checked.assessment.findings.iter().filter(|it| it.is_error()).cloned());
        recorder.update(|run| {
            checked.assessment.record(run);
            run.probes.clear();
        });
        if let Some(good) = baseline.as_deref() {
            errors.retain(|error| !good.faults.contains(&Fault::across_releases(error)));
            let snapshots = Pair::new(&good.snapshot, &checked.snapshot);
            upgrade::add_changed_answers(&deployed.desired, &deployed.probes, snapshots, &mut errors);
            recorder.findings(errors);
            return Ok(());
        }
        let old = errors.len() + deployed.desired.findings.iter().filter(|it| it.is_error()).count();
        if old > 0 {
            recorder.update(|run| {
                run.facts.push(format!(
                    "errors that the good release has too do not count ({old}; `gatelab check` lists them)"
                ))
            });
        }
        first = Some(
            Baseline { faults: errors.iter().map(Fault::across_releases).collect(), snapshot: checked.snapshot }.into(),
        );
        Ok(())
    };
    let run = with_manifests(context, plan, manifests, false, work).await.pop().unwrap_or_default();
    *baseline = baseline.take().or(first);
    run
}
