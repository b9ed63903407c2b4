//! Rehearsing an upgrade: one cluster goes through a list of stacks, and is observed after every phase.

mod attribution;
mod phases;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{check, run};
use crate::analysis::snapshot::fidelity;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run, ScenarioResult};
use crate::model::stack::Stack;
use crate::sandbox::{Context, Deployment, Plan, Sandbox, Update, with_sandbox};
use crate::scenario::Scenario;
pub use phases::Progress;

pub struct Stop {
    pub stack: Stack,
    pub requested: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Order {
    /// CRDs, controller, proxies, as upstream documents it
    #[default]
    CrdsFirst,
    /// Controller, CRDs, proxies
    ControllerFirst,
}

pub struct Rehearsal<'a> {
    /// The stops after the plan's own stack.
    pub stops: &'a [Stop],
    pub order: Order,
    pub skip_crds: bool,
    /// `None` if the user named none.
    pub manifests: Option<Arc<Manifests>>,
    pub scenarios: &'a [Scenario],
    pub options: run::Options,
}

impl Rehearsal<'_> {
    /// One run for each stop, reached or not.
    pub async fn run(&self, context: &Context, plan: &Plan) -> Vec<Run> {
        let plan = Plan { rehearsal: true, ..plan.clone() };
        let mut runs = with_sandbox(context, &plan, async |sandbox| self.rehearse(sandbox).await).await;
        let unreached = self.stops.iter().enumerate().skip(runs.len() - 1).map(|(index, stop)| Run {
            id: id(index, stop),
            requested: stop.requested.clone(),
            reason: Some("not reached".into()),
            ..Run::default()
        });
        runs.extend(unreached);
        runs
    }

    async fn rehearse(&self, sandbox: &Sandbox) -> Result<()> {
        let recorder = &sandbox.recorder;
        let manifests = self.manifests.clone().unwrap_or_default();
        let settings = sandbox.settings(manifests.names_addresses());
        let desired = check::prepare(recorder, manifests, settings.as_ref());
        let mut deployment = Deployment::default();
        let deployed = deployment.deploy(sandbox, desired, Update::AsNew).await?;
        deployed.reads_configuration = true;
        let checked = recorder.phase("probes", deployed.check(sandbox)).await?;
        recorder.findings(checked.assessment.findings.iter().cloned());
        recorder.update(|run| {
            checked.assessment.record(run);
            for finding in &mut run.findings {
                finding.preexisting = finding.severity > Severity::Note;
            }
        });

        fidelity::record(recorder, &deployed.desired.manifests, &checked.snapshot);
        let mut progress = Progress::new(sandbox, deployed, checked.into()).await?;
        let first = self.end_stop(sandbox).await?;
        for (index, stop) in self.stops.iter().enumerate() {
            recorder.next_run(&id(index, stop), stop.requested.clone());
            recorder.findings(progress.go_to(&stop.stack, self.order, self.skip_crds).await?);
            recorder.findings(no_longer_checked(&first, &self.end_stop(sandbox).await?));
        }
        Ok(())
    }

    /// Runs the scenarios, and returns their results.
    async fn end_stop(&self, sandbox: &Sandbox) -> Result<Vec<ScenarioResult>> {
        if !self.scenarios.is_empty() {
            return run::run_for_results(sandbox, self.scenarios, &self.options).await;
        }
        if self.manifests.is_none() {
            // With nothing else named, the question was whether the CRDs and the controller go in.
            sandbox.recorder.update(|run| run.outcome = run.outcome.max(Outcome::Pass));
        }
        Ok(Vec::new())
    }
}

/// An error for each scenario that passed at the first stop and is skipped now: what it shows has been taken away.
fn no_longer_checked(first: &[ScenarioResult], now: &[ScenarioResult]) -> Vec<Finding> {
    let passed = |skipped: &&ScenarioResult| {
        first.iter().any(|it| {
            it.outcome == Outcome::Pass
                && (&it.file, &it.name, it.round) == (&skipped.file, &skipped.name, skipped.round)
        })
    };
    let finding = |skipped: &ScenarioResult| {
        let ScenarioResult { suite, name, .. } = skipped;
        let reason = skipped.reason.as_deref().unwrap_or_default();
        let message =
            format!("the scenario \"{name}\" of {suite} passed at the first stop and cannot run here: {reason}");
        Finding::new(
            Code::NoLongerChecked,
            message,
            "stay on a stack that has the feature, or stop relying on it and leave the scenario out",
        )
    };
    now.iter().filter(|it| it.outcome == Outcome::Skip).filter(passed).map(finding).collect()
}

/// A stack may come twice, so a later stop's id has its number.
fn id(index: usize, stop: &Stop) -> String {
    let cluster = stop.requested.get("cluster").map(|name| format!("{name}/")).unwrap_or_default();
    format!("{cluster}stop{}-{}", index + 2, stop.stack.id())
}
