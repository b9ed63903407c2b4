//! Turns the snapshots of two revisions into the run of a `diff`. It needs no cluster.

use std::collections::HashSet;

use super::history::History;
use super::{Comparison, Observations, beside_routes};
use crate::analysis::probes::{Replay, SharedCase};
use crate::analysis::snapshot::diff::{self, Edits, Revision, StackMove};
use crate::analysis::snapshot::faults::Changes;
use crate::analysis::snapshot::fidelity;
use crate::analysis::snapshot::map::Map;
use crate::model::finding::{Code, Finding, ObjectName};
use crate::model::k8s::field;
use crate::model::k8s::reference::key_of;
use crate::model::outcome::{Outcome, Recorder};
use crate::model::pair::{Pair, Side};
use crate::project::Change;

pub fn record(recorder: &Recorder, comparison: &Comparison<'_>, cases: &[SharedCase<'_>], observations: &Observations) {
    let Comparison { change, desired, probes, edits, classes, moves } = comparison;
    let snapshots = observations.checked.as_ref().map(|checked| &checked.snapshot);
    let history = history(comparison, observations);
    let what_is_old = history.fact();
    let History { findings, old_faults, fixes } = history;

    let revisions = Pair::from_fn(|side| Revision::new(&desired[side], &probes[side], snapshots[side]));
    let context = diff::Context {
        stack: change.stack_move.as_ref(),
        replay: change.requests.as_ref(),
        findings: &findings,
        is_served_otherwise: &|side, host| moves.answers_for(side, host),
        earlier_file: &*change.earlier_file,
    };
    let mut differences = diff::compare(revisions.as_ref(), cases, edits, &old_faults).findings(&context);
    // That an object has a new error says more than that its edit could not be tested.
    let has_error = |it: &Finding| {
        findings.iter().any(|error| error.is_error() && it.object.is_some() && error.object == it.object)
    };
    // No request can miss an object that the API server never had.
    let was_never_there = |it: &Finding| {
        let earlier = change.manifests.before.objects.iter().filter(|object| it.is_about(&object.id));
        let mut keys = earlier.map(|object| key_of(&object.value));
        keys.any(|key| change.manifests.after.get(&key).is_none() && !snapshots.before.stored.contains(&key))
    };
    differences.retain(|it| !(it.untested && (has_error(it) || was_never_there(it))));
    let mut maps = Pair::from_fn(|side| Map::new(&desired[side], &probes[side], snapshots[side]));
    maps.after.mark_changes(&maps.before, cases, &differences);

    let shows_a_difference = differences.iter().any(|finding| finding.code != Code::NoEffect);
    let unseen_settings = if shows_a_difference { None } else { unseen_change_of_settings(change) };
    let mut of_upgrade = only_the_upgrade_saw(&observations.of_upgrade, &findings, edits);
    // The upgrade ran on the earlier revision's objects.
    for finding in &mut of_upgrade {
        finding.file = finding.file.as_deref().map(&*change.earlier_file);
    }
    recorder.findings(differences);
    recorder.findings(classes.findings.iter().cloned());
    recorder.findings(findings);
    recorder.findings(fixes);
    recorder.findings(of_upgrade);
    let observed = Pair::from_fn(|side| (&*desired[side], snapshots[side]));
    recorder.findings(beside_routes(change, moves, Some(observed)).into_iter().chain(unseen_settings));
    for side in Side::BOTH {
        fidelity::record(recorder, &change.manifests[side], snapshots[side]);
    }
    recorder.update(|run| {
        observations.checked.after.assessment.record(run);
        run.skipped.clone_from(&change.manifests.after.skipped);
        run.map = maps.after.entries();
        run.outcome = run.outcome.max(Outcome::Pass);
        run.compared = Some(cases.len() + moves.requests());
        run.facts.extend(change.requests.as_ref().map(Replay::fact));
        run.facts.extend(what_is_old);
    });
}

fn history(comparison: &Comparison<'_>, observations: &Observations) -> History {
    let Comparison { change, desired, edits, .. } = comparison;
    let all = Pair::from_fn(|side| {
        Vec::from_iter(desired[side].findings.iter().chain(&observations.checked[side].assessment.findings))
    });
    // What Envoy refuses can come from any object, so after any edit another message may be another fault.
    let edited = edited_objects(edits);
    let is_edited = |finding: &Finding| finding.object.as_ref().is_some_and(|object| edited.contains(object));
    let is_only_reworded = |finding: &Finding| {
        change.moves_release() && !is_edited(finding) && (finding.code != Code::ConfigRejected || edited.is_empty())
    };
    let has_moved = |findings: Pair<&Finding>| {
        let text = |side: Side| {
            let mut objects = desired[side].manifests.objects.iter();
            let object = objects.find(|manifest| findings[side].is_about(&manifest.id))?;
            field::get(&object.value, findings[side].field.as_ref()?)
        };
        text(Side::Before) == text(Side::After)
    };
    let changes = Changes {
        has_moved: Some(&has_moved),
        renamed: Some(&edits.renamed),
        is_unedited: Some(&|finding| !is_edited(finding)),
        is_only_reworded: Some(&is_only_reworded),
    };
    let mut history = History::new(all, &changes, &*change.earlier_file);

    // A proxy that refused its configuration gave no answers to judge, so what they show now is not the change's doing.
    if !observations.checked.before.snapshot.is_configured() {
        let was_hidden = |it: &mut Finding| it.code == Code::UnexpectedAnswer && !is_edited(it);
        history.old_faults.extend(history.findings.extract_if(.., was_hidden));
    }
    history
}

/// The objects that the change edits, by their earlier names. One that it adds goes by its own.
fn edited_objects(edits: &Edits<'_>) -> HashSet<ObjectName> {
    edits.list.iter().map(|edit| ObjectName::from(&edit.objects.before.unwrap_or(edit.manifest()).id)).collect()
}

/// For a change of the controller's settings that nothing else showed.
fn unseen_change_of_settings(change: &Change) -> Option<Finding> {
    let StackMove { description, at } = change.stack_move.as_ref()?;
    if change.moves_release() {
        return None;
    }
    let finding = Finding::untested(description, "neither a request nor Envoy's configuration shows it", "");
    Some(match at {
        Some(location) => finding.at(location),
        None => finding,
    })
}

/// Keeps the upgrade's findings on unedited objects. The final comparison does not see those.
fn only_the_upgrade_saw(of_upgrade: &[Finding], reported: &[Finding], edits: &Edits<'_>) -> Vec<Finding> {
    let edited = edited_objects(edits);
    let is_kept = |finding: &&Finding| {
        let is_compared = matches!(finding.code, Code::ResponseChanged | Code::ConfigChanged | Code::UnexpectedAnswer);
        let is_edited = finding.object.as_ref().is_some_and(|object| edited.contains(object));
        let is_reported = reported.iter().any(|other| other.code == finding.code && other.object == finding.object);
        !is_compared && !is_edited && !is_reported
    };
    of_upgrade.iter().filter(is_kept).cloned().collect()
}
