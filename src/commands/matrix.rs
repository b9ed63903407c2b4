//! Runs the same scenarios, or the same command, on many stacks, each in a sandbox of its own.

use std::time::Instant;

use futures::StreamExt;
use serde_json::Value;

use super::exec::UserCommand;
use super::run;
use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::outcome::Run;
use crate::model::stack::Stack;
use crate::runtime::cluster::{crds, preflight};
use crate::sandbox::{Context, Plan, with_sandbox};
use crate::scenario::Scenario;

/// What each cell runs.
#[derive(Clone, Copy)]
pub enum Work<'a> {
    Scenarios(&'a [Scenario], &'a run::Options),
    Command(&'a UserCommand),
}

/// Returns a run for each plan, in their order. An error in one cell is recorded in its run, and the others go on.
pub async fn run(context: &Context, plans: &[Plan], work: Work<'_>, at_once: usize) -> Vec<Run> {
    let cell = async |(index, plan): (usize, &Plan)| {
        let began = Instant::now();
        let preflight = context.interrupt.run_until_cancelled(check_required_crds(context, &plan.stack)).await;
        let runs = match (preflight, work) {
            (Some(Err(error)), _) => aborted_run(context, plan, &error, began),
            (_, Work::Scenarios(scenarios, options)) => {
                with_sandbox(context, plan, async |sandbox| run::run(sandbox, scenarios, options).await).await
            }
            (_, Work::Command(command)) => command.run_as_scenario(context, plan).await,
        };
        (index, runs)
    };
    // With an ordered buffer, one slow cell would keep later cells from starting. So the results are sorted afterwards.
    let mut cells: Vec<_> =
        futures::stream::iter(plans.iter().enumerate()).map(cell).buffer_unordered(at_once).collect().await;
    cells.sort_by_key(|(index, _)| *index);
    cells.into_iter().flat_map(|(_, runs)| runs).collect()
}

/// Does the preflight check without starting a cluster. A new cluster serves only the bundle's Gateway API kinds.
async fn check_required_crds(context: &Context, stack: &Stack) -> Result<()> {
    if !stack.controller {
        return Ok(());
    }
    let bundle = context.fetcher.manifests(stack).await?.gateway_api()?;
    let mut missing = Vec::new();
    for watch in stack.watches().iter().filter(|watch| watch.required) {
        let is_its_crd = |crd: &&Value| crd.text("/spec/group") == watch.group && crds::defined_kind(crd) == watch.kind;
        let served: Vec<String> =
            bundle.iter().filter(is_its_crd).flat_map(crds::served_versions).map(Into::into).collect();
        if !served.contains(&watch.version) {
            missing.push(preflight::missing(stack, watch, &served));
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(Error::findings(missing)) }
}

fn aborted_run(context: &Context, plan: &Plan, error: &Error, began: Instant) -> Vec<Run> {
    let recorder = context.recorder(plan);
    recorder.findings(plan.stack.skew());
    recorder.abort(error);
    recorder.finish().into_iter().map(|run| Run { seconds: began.elapsed().as_secs_f64(), ..run }).collect()
}
