//! Turns the snapshots of two revisions into the run of a `diff`. It needs no cluster.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Comparison, Observations};
use crate::analysis::probes::{Replay, SharedCase};
use crate::analysis::snapshot::diff::{self, Edits, Revision, StackMove};
use crate::analysis::snapshot::faults::{self, Changes};
use crate::analysis::snapshot::map::Map;
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::outcome::{Outcome, Recorder};
use crate::model::pair::{Pair, Side};
use crate::project::Change;

pub fn record(recorder: &Recorder, comparison: &Comparison<'_>, cases: &[SharedCase<'_>], observations: &Observations) {
    let Comparison { change, desired, probes, edits } = comparison;
    let snapshots = observations.checked.as_ref().map(|checked| &checked.snapshot);
    let (findings, old_faults) = split_off_old_faults(comparison, observations);

    let revisions = Pair::from_fn(|side| Revision::new(&desired[side], &probes[side], snapshots[side]));
    let context = diff::Context {
        stack: change.stack_move.as_ref(),
        replay: change.requests.as_ref(),
        findings: &findings,
        earlier_file: &*change.earlier_file,
    };
    let differences = diff::compare(revisions.as_ref(), cases, edits, &old_faults).findings(&context);
    let mut maps = Pair::from_fn(|side| Map::new(&desired[side], &probes[side], snapshots[side]));
    maps.after.mark_changes(&maps.before, cases, &differences);

    let unseen_settings = if differences.is_empty() { unseen_change_of_settings(change) } else { None };
    let of_upgrade = only_the_upgrade_saw(&observations.of_upgrade, &findings, edits);
    recorder.findings(differences);
    recorder.findings(findings);
    recorder.findings(unread_before(change));
    recorder.findings(of_upgrade);
    recorder.findings(change.untested.iter().cloned().chain(unseen_settings));
    recorder.update(|run| {
        observations.checked.after.assessment.record(run);
        run.skipped.clone_from(&change.manifests.after.skipped);
        run.map = maps.after.entries();
        run.outcome = run.outcome.max(Outcome::Pass);
        run.compared = Some(cases.len());
        run.facts.extend(change.requests.as_ref().map(Replay::fact));
        run.facts.extend(count_old_faults(&old_faults));
    });
}

/// Whether a finding may be passed over as old. What could not be read and what was guessed are reported every time,
/// since they limit every verdict.
pub fn is_fault(finding: &Finding) -> bool {
    finding.severity > Severity::Note && ![Code::NotRendered, Code::Assumed].contains(&finding.code)
}

/// The later revision's findings, and apart from them its faults that the earlier revision had too.
fn split_off_old_faults(comparison: &Comparison<'_>, observations: &Observations) -> (Vec<Finding>, Vec<Finding>) {
    let all =
        |side: Side| comparison.desired[side].findings.iter().chain(&observations.checked[side].assessment.findings);
    let earlier: Vec<&Finding> = all(Side::Before).filter(|finding| is_fault(finding)).collect();
    let mut findings: Vec<Finding> = all(Side::After).cloned().collect();
    // What Envoy refuses can come from any object, so after any edit another message may be another fault.
    let edits = &comparison.edits;
    let edited = edited_objects(edits);
    let is_only_reworded = |finding: &Finding| {
        let is_edited = finding.object.as_ref().is_some_and(|object| edited.contains(object));
        comparison.change.moves_release() && !is_edited && (finding.code != Code::ConfigRejected || edited.is_empty())
    };
    let changes = Changes { may_move: true, renamed: Some(&edits.renamed), is_only_reworded: Some(&is_only_reworded) };
    let old_faults = faults::take_known(&earlier, &mut findings, &changes);
    (findings, old_faults)
}

/// The objects that the change edits, by their earlier names. One that it adds goes by its own.
fn edited_objects(edits: &Edits<'_>) -> HashSet<ObjectName> {
    edits.list.iter().map(|edit| ObjectName::from(&edit.objects.before.unwrap_or(edit.manifest()).id)).collect()
}

/// What only the earlier revision could not render. Its routes then look new.
fn unread_before(change: &Change) -> Vec<Finding> {
    let Pair { before, after } = &change.manifests;
    if before.unread == after.unread {
        return Vec::new();
    }
    let is_gone = |gap: &&Finding| after.findings.iter().all(|later| later.message != gap.message);
    let shown = |gap: &Finding| Finding {
        file: gap.file.as_deref().map(&*change.earlier_file),
        message: format!("before the change, {}", gap.message),
        ..gap.clone()
    };
    before.findings.iter().filter(|finding| finding.code == Code::NotRendered).filter(is_gone).map(shown).collect()
}

/// For a change of the controller's settings that nothing else showed.
fn unseen_change_of_settings(change: &Change) -> Option<Finding> {
    let StackMove { description, at } = change.stack_move.as_ref()?;
    if change.moves_release() {
        return None;
    }
    let message = format!("{description}. No request showed it, nor did Envoy's configuration");
    let finding = Finding::new(Code::ConfigChanged, message, "nothing, if the change is meant to do that");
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

pub fn count_old_faults(faults: &[Finding]) -> Option<String> {
    if faults.is_empty() {
        return None;
    }
    let errors = faults.iter().filter(|finding| finding.is_error()).count();
    let counts = [(errors, "error"), (faults.len() - errors, "warning")].into_iter().filter(|(count, _)| *count > 0);
    let counts =
        counts.map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" })).join(" and ");
    Some(format!("there before the change too: {counts} (`gatelab check` lists them)"))
}
