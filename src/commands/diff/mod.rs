//! `diff`: sends the requests of two revisions of the manifests to both, on one sandbox, and compares what comes back.

mod history;
mod observe;
mod verdict;

use std::sync::Arc;

use super::check::with_manifests;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::ingress::{self, Moves};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{ChangedClasses, Probes, SharedCase, changed, shared_cases};
use crate::analysis::routing::Router;
use crate::analysis::snapshot::diff::{Edits, affected};
use crate::analysis::snapshot::faults::Changes;
use crate::analysis::snapshot::{Snapshot, coverage};
use crate::model::error::Result;
use crate::model::finding::Finding;
use crate::model::outcome::{Outcome, Recorder, Run};
use crate::model::pair::Pair;
use crate::project::Change;
use crate::sandbox::{Context, Plan, Sandbox, recording};
use history::History;
pub use observe::Kept;
use observe::Observations;

pub const NO_OBJECTS: &str = "neither revision holds an object of Gateway API or Envoy Gateway";

pub async fn run(context: &Context, change: &Change, keep: bool) -> Vec<Run> {
    if let Some(moves) = without_sandbox(change) {
        let recorder = context.recorder(&change.plan);
        record_equal(&recorder, change, &moves, "no cluster was started");
        return recorder.finish();
    }
    let replayed = recording::replay(context, &change.plan, async |recorder, mut recording| {
        let settings = recording.settings.take().unwrap_or_default();
        let comparison = Comparison::new(change, &settings);
        let cases = comparison.cases();
        let observations = Observations::recorded(&comparison, &cases, recording)?;
        verdict::record(recorder, &comparison, &cases, &observations);
        Ok(())
    });
    if let Some(runs) = replayed.await {
        return runs;
    }
    let plan = Plan { rehearsal: change.moves_release(), ..change.plan.clone() };
    let work = async |sandbox: &Sandbox| run_on(sandbox, change, &mut Kept::default()).await;
    with_manifests(context, &plan, &change.manifests.before, keep, work).await
}

/// As `run`, on a sandbox that has the earlier revision's stack, and where an earlier comparison may have run.
pub async fn run_on(sandbox: &Sandbox, change: &Change, kept: &mut Kept) -> Result<()> {
    if let Some(moves) = without_sandbox(change) {
        record_equal(&sandbox.recorder, change, &moves, "no request was sent");
        return Ok(());
    }
    let Some(settings) = sandbox.settings(change.names_addresses()) else { return Ok(()) };
    sandbox.recorder.update(|run| run.skipped.clone_from(&change.manifests.after.skipped));
    let comparison = Comparison::new(change, &settings);
    let cases = comparison.cases();
    let observations = kept.observe(sandbox, &comparison, &cases).await?;
    let snapshots = Vec::from_iter(observations.checked.iter().map(|checked| (&checked.stack, &checked.snapshot)));
    recording::save(sandbox, Some(&settings), &snapshots, &observations.of_upgrade)?;
    verdict::record(&sandbox.recorder, &comparison, &cases, &observations);
    Ok(())
}

/// A change as one sandbox runs it.
struct Comparison<'a> {
    change: &'a Change,
    desired: Pair<Arc<Desired>>,
    /// What the API server will refuse is not known yet, so these take every object to be stored.
    probes: Pair<Probes>,
    edits: Edits<'a>,
    classes: ChangedClasses,
    moves: Moves<'a>,
}

impl<'a> Comparison<'a> {
    fn new(change: &'a Change, settings: &SandboxSettings) -> Self {
        let desired = change.prepare(settings);
        let probes = desired.as_ref().map(|desired| Probes::derive(desired, |_| true));
        let edits = Edits::between(change.revisions());
        let routers = desired.as_ref().map(|desired| Router::new(desired.topology()));
        let revisions = Pair::from_fn(|side| changed::Revision {
            desired: &desired[side],
            router: &routers[side],
            affected: affected(&desired[side], &routers[side], &edits),
        });
        let classes = ChangedClasses::find(revisions, &edits.renamed);
        let moves = find_moves(change, desired.as_ref(), routers.as_ref());
        Self { change, desired: desired.map(Into::into), probes, edits, classes, moves }
    }

    /// The requests that both revisions get.
    fn cases(&self) -> Vec<SharedCase<'_>> {
        let routers = self.desired.as_ref().map(|desired| Router::new(desired.topology()));
        let log = self.change.requests.as_ref();
        shared_cases(routers.as_ref(), self.probes.as_ref(), &self.classes, &self.edits.renamed, log)
    }
}

fn find_moves<'a>(change: &'a Change, desired: Pair<&Desired>, routers: Pair<&Router<'_>>) -> Moves<'a> {
    let revisions = Pair::from_fn(|side| ingress::Entrances::new(desired[side], routers[side]));
    Moves::find(change.revisions(), revisions)
}

/// If no request has to be sent, what the change does to Ingresses.
fn without_sandbox(change: &Change) -> Option<Moves<'_>> {
    if !change.is_empty() {
        return None;
    }
    if !ingress::are_edited(change.revisions()) {
        return Some(Moves::none(change.revisions()));
    }
    let desired = change.prepare_without_sandbox();
    let routers = desired.as_ref().map(|desired| Router::new(desired.topology()));
    Some(find_moves(change, desired.as_ref(), routers.as_ref())).filter(|moves| !moves.needs_a_sandbox())
}

/// The differences of Ingresses, and then all the edits that no request could show.
fn beside_routes(change: &Change, moves: &Moves<'_>, observed: Option<Pair<(&Desired, &Snapshot)>>) -> Vec<Finding> {
    let log = change.requests.as_ref().map(|replay| (&change.ingress_requests, replay.lines));
    let mut untested = change.untested.clone();
    let findings =
        moves.findings(&ingress::Context { observed, log, earlier_file: &*change.earlier_file }, &mut untested);
    [findings, untested].concat()
}

/// The run for two revisions that render to the same objects. `spared` says what was therefore not done.
fn record_equal(recorder: &Recorder, change: &Change, moves: &Moves<'_>, spared: &str) {
    let manifests = &change.manifests.after;
    let all = change.manifests.as_ref().map(|manifests| Vec::from_iter(&manifests.findings));
    let history = History::new(all, &Changes::default(), &*change.earlier_file);
    let what_is_old = history.fact();
    recorder.findings(history.findings.into_iter().chain(history.fixes).chain(beside_routes(change, moves, None)));
    recorder.update(|run| {
        run.facts.extend(what_is_old);
        run.skipped = manifests.skipped.clone();
        run.coverage = Some(coverage::of_reading(manifests));
        if moves.requests() > 0 {
            run.outcome = run.outcome.max(Outcome::Pass);
            run.compared = Some(moves.requests());
            run.facts.push(format!("only Ingresses change, whose answers are predicted, so {spared}"));
        } else if manifests.objects.is_empty() {
            run.reason = Some(NO_OBJECTS.into());
        } else {
            run.outcome = Outcome::Pass;
            run.compared = Some(0);
            let count = manifests.objects.len();
            run.facts.push(format!("both revisions render to the same {count} objects, so {spared}"));
        }
    });
}
