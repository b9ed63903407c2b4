//! Rehearsing an upgrade: one cluster goes through a list of stacks, and is looked at after every phase.

mod compare;
mod ledger;
mod phases;
mod traffic;

use std::collections::BTreeMap;

use super::run;
use crate::error::Result;
use crate::k8s::Manifests;
use crate::outcome::{Outcome, Run};
use crate::sandbox::{Context, Plan, Sandbox, with_sandbox};
use crate::scenario::Scenario;
use crate::stack::Stack;
use phases::Progress;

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
    pub manifests: Option<&'a Manifests>,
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
        let none = Manifests::default();
        let mut progress = Progress::first_stop(sandbox, self.manifests.unwrap_or(&none)).await?;
        self.end_stop(sandbox).await?;
        for (index, stop) in self.stops.iter().enumerate() {
            sandbox.recorder.next_run(&id(index, stop), stop.requested.clone());
            progress.go_to(&stop.stack, self.order, self.skip_crds).await?;
            self.end_stop(sandbox).await?;
        }
        Ok(())
    }

    async fn end_stop(&self, sandbox: &Sandbox) -> Result<()> {
        if !self.scenarios.is_empty() {
            return run::run(sandbox, self.scenarios, &self.options).await;
        }
        // With nothing else named, the question was whether the CRDs and the controller go in.
        if self.manifests.is_none() {
            sandbox.recorder.update(|run| run.outcome = run.outcome.max(Outcome::Pass));
        }
        Ok(())
    }
}

/// A stack may come twice, so a later stop's id has its number.
fn id(index: usize, stop: &Stop) -> String {
    format!("stop{}-{}", index + 2, stop.stack.id())
}
