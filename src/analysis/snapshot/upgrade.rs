//! What an upgrade has changed for the same manifests: in the stored objects, their conditions, and the answers.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::difference::{Comparison, Difference, Headers, Response};
use super::{MaskedAnswer, Snapshot};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::Manifests;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::condition::{Condition, Scope};
use crate::model::k8s::reference::key_of;
use crate::model::pair::Pair;

/// What changed in the stored objects and their conditions.
pub fn objects(manifests: &Manifests, snapshots: Pair<&Snapshot>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for manifest in &manifests.objects {
        let key = key_of(&manifest.value);
        let Some(Pair { before, after }) = snapshots.map(|snapshot| snapshot.objects.get(&key)).both() else {
            continue;
        };
        let changes = spec(&manifest.value["spec"], &before.spec, &after.spec);
        for finding in changes.into_iter().chain(conditions(&before.conditions, &after.conditions)) {
            let field = finding.field.clone().unwrap_or_default();
            findings.push(manifest.located(finding, &field));
        }
    }
    findings
}

/// Compares two readings of a `spec` that nobody wrote to in between. `written` is the `spec` in the user's file.
fn spec(written: &Value, before: &Value, after: &Value) -> Vec<Finding> {
    let mut findings = Vec::new();
    walk("spec", written, before, after, &mut findings);
    findings
}

fn walk(path: &str, written: &Value, before: &Value, after: &Value, findings: &mut Vec<Finding>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                let written = written.get(key).unwrap_or(&Value::Null);
                walk(&format!("{path}.{key}"), written, &before[key], &after[key], findings);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            for index in 0..old.len().max(new.len()) {
                walk(&format!("{path}[{index}]"), &written[index], &before[index], &after[index], findings);
            }
        }
        (_, Value::Null) => findings.push(pruned(path, written, before).field(path)),
        _ => findings.push(defaulted(path, before, after).field(path)),
    }
}

fn last_key(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn pruned(path: &str, written: &Value, before: &Value) -> Finding {
    let key = last_key(path);
    if written.is_null() {
        let message = format!("`{key}: {before}`, a default of the old CRD, vanished from the stored object");
        let remedy = "make sure that you did not rely on that default";
        return Finding { severity: Severity::Warning, ..Finding::new(Code::FieldPruned, message, remedy) };
    }
    let message = format!("`{key}` vanished from the stored object with no warning, as the new CRD has no such field");
    let remedy = format!(
        "stay on a release and channel that has `{key}`, or take it out of the manifest before the upgrade. The old \
         CRD brings it back only until the object is next written"
    );
    Finding::new(Code::FieldPruned, message, remedy)
}

fn defaulted(path: &str, before: &Value, after: &Value) -> Finding {
    let key = last_key(path);
    let instead = if before.is_null() { String::new() } else { format!(", where it read {before}") };
    let message = format!("the new CRD puts `{key}: {after}` into the stored object{instead}");
    let remedy = format!("set `{key}` in the manifest, to choose the value yourself and keep GitOps diffs quiet");
    Finding::new(Code::DefaultAdded, message, remedy)
}

/// Messages are left out, since releases reword them.
fn conditions(before: &[Condition], after: &[Condition]) -> Vec<Finding> {
    let twin =
        |list: &'_ [Condition], of: &Condition| list.iter().position(|c| c.scope == of.scope && c.kind == of.kind);
    let changed = after.iter().map(|new| (twin(before, new).map(|index| &before[index]), Some(new)));
    let gone = before.iter().filter(|old| twin(after, old).is_none()).map(|old| (Some(old), None));
    changed.chain(gone).filter_map(|(old, new)| condition(old, new)).collect()
}

fn condition(old: Option<&Condition>, new: Option<&Condition>) -> Option<Finding> {
    let state = |condition: Option<&Condition>| {
        condition.map_or("absent".into(), |condition| format!("{} ({})", condition.status, condition.reason))
    };
    let was = state(old);
    let is = state(new);
    if was == is {
        return None;
    }
    let subject = new.or(old)?;
    let is_bad_now = new.map_or(["Accepted", "Programmed"].contains(&subject.kind.as_str()), Condition::is_bad);
    let is_worse = is_bad_now && !old.is_some_and(Condition::is_bad);
    let remedy = match new {
        _ if !is_worse => "update any alert or health check that reads it".into(),
        Some(new) => format!("fix what the controller says: {}", new.message),
        None => "see what the release notes say of this kind".into(),
    };
    let message = format!("{}{} went from {was} to {is}", subject.kind, scope(subject));
    let severity = if is_worse { Severity::Error } else { Severity::Note };
    Some(Finding::new(Code::StatusChanged, message, remedy).severity(severity).field("status"))
}

fn scope(condition: &Condition) -> String {
    match &condition.scope {
        Scope::Object => String::new(),
        Scope::Parent { kind, namespace, name, section: None } => format!(" on {kind}/{namespace}/{name}"),
        Scope::Parent { kind, namespace, name, section: Some(section) } => {
            format!(" on listener {section} of {kind}/{namespace}/{name}")
        }
        Scope::Listener(name) => format!(" on listener {name}"),
    }
}

/// How a probe's answer differs between two snapshots, if both have one.
fn difference(
    probe: &Probe,
    backends: &BTreeMap<ObjectKey, ObjectKey>,
    snapshots: Pair<&Snapshot>,
) -> Option<Difference> {
    let answers = snapshots.map(|snapshot| snapshot.answers.get(&probe.id)).both()?;
    let comparison = Comparison {
        case: &probe.case,
        probes: &[probe],
        responses: answers.map(|answer| Response { answer, rule: Some(&probe.rule), backends }),
        renamed: &HashMap::new(),
        headers: Headers::OfManifests,
    };
    comparison.difference()
}

/// Adds the changed answers to `findings`, and looks for their cause among the errors there.
pub fn add_changed_answers(
    desired: &Desired,
    probes: &Probes,
    snapshots: Pair<&Snapshot>,
    findings: &mut Vec<Finding>,
) {
    let backends = super::backends_by_stand_in(desired);
    let mut changed = Vec::new();
    let mut seen = HashSet::new();
    for probe in &probes.probes {
        let Some(difference) = difference(probe, &backends, snapshots) else { continue };
        // A trial adds nothing if it changes just as another request of its rule does.
        if !seen.insert((&probe.rule.route, &probe.rule.field, difference.to_string())) && probe.purpose.is_some() {
            continue;
        }
        let remedy = match likely_cause(probe, findings) {
            Some(cause) => format!("fix the likely cause, {} on {}", cause.code, cause.subject()),
            None => "no status or refusal explains it, so this release treats the route differently: look in its \
                     release notes for the features that the route and its policies use"
                .into(),
        };
        let finding = Finding::new(Code::ResponseChanged, format!("{probe}: {difference}"), remedy);
        changed.push(desired.manifests.located(finding, &probe.rule.route, &probe.rule.field));
    }
    // That an answer has changed says more than that it is unexpected.
    let place = |finding: &Finding| (finding.object.clone(), finding.field.clone());
    let places: HashSet<_> = changed.iter().map(place).collect();
    findings.retain(|finding| finding.code != Code::UnexpectedAnswer || !places.contains(&place(finding)));
    findings.extend(changed);
}

/// An error that can change an answer. One about an object that the probe depends on comes first.
fn likely_cause<'f>(probe: &Probe, findings: &'f [Finding]) -> Option<&'f Finding> {
    let likeliest_first =
        [Code::ConfigRejected, Code::ConfigStalled, Code::NotAccepted, Code::KindIgnored, Code::FieldPruned];
    let rank = |finding: &Finding| likeliest_first.iter().position(|code| *code == finding.code);
    let is_involved = |finding: &Finding| probe.rule.depends_on.iter().any(|key| finding.is_about(key));
    let causes = findings.iter().filter(|finding| finding.is_error() && rank(finding).is_some());
    causes.min_by_key(|finding| (!is_involved(finding), rank(finding)))
}

/// For each answered probe, in the order of the report's table, the earlier answer if the later one differs.
pub fn earlier_answers(desired: &Desired, probes: &Probes, snapshots: Pair<&Snapshot>) -> Vec<Option<String>> {
    let backends = super::backends_by_stand_in(desired);
    let earlier = |probe: &Probe| {
        let difference = difference(probe, &backends, snapshots)?;
        let shown = snapshots.map(|snapshot| MaskedAnswer::new(probe, &snapshot.answers[&probe.id]).to_string());
        Some(if shown.differs() { shown.before } else { difference.to_string() })
    };
    probes.probes.iter().filter(|probe| snapshots.after.answers.contains_key(&probe.id)).map(earlier).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::k8s::condition as status;

    fn summary(findings: &[Finding]) -> Vec<String> {
        findings.iter().map(|f| format!("{} {} {}", f.severity, f.code, f.field.as_deref().unwrap())).collect()
    }

    #[test]
    fn a_lost_field_is_an_error_only_if_the_user_wrote_it() {
        let written = json!({"rules": [{"retry": {"attempts": 2}}]});
        let before = json!({"rules": [{"retry": {"attempts": 2}, "weight": 1}]});
        let after = json!({"rules": [{"failOpen": false}]});
        assert_eq!(
            summary(&spec(&written, &before, &after)),
            [
                "error field-pruned spec.rules[0].retry",
                "warning field-pruned spec.rules[0].weight",
                "warning default-added spec.rules[0].failOpen",
            ]
        );
        assert_eq!(spec(&written, &before, &before), []);
    }

    #[test]
    fn a_condition_is_an_error_only_if_it_got_worse() {
        let read = |status: &str, reason: &str, message: &str| {
            let condition = json!({"type": "Accepted", "status": status, "reason": reason, "message": message});
            status::conditions(&json!({"status": {"conditions": [condition]}}))
        };
        let severities = |before: &[Condition], after: &[Condition]| -> Vec<Severity> {
            conditions(before, after).iter().map(|finding| finding.severity).collect()
        };
        let good = read("True", "Accepted", "fine");
        let bad = read("False", "Invalid", "no");
        assert_eq!(severities(&good, &read("True", "Accepted", "reworded")), []);
        assert_eq!(severities(&good, &bad), [Severity::Error]);
        assert_eq!(severities(&good, &[]), [Severity::Error]);
        assert_eq!(severities(&[], &bad), [Severity::Error]);
        assert_eq!(severities(&bad, &good), [Severity::Note]);
        assert_eq!(severities(&bad, &read("False", "Conflicted", "no")), [Severity::Note]);
        assert_eq!(severities(&[], &good), [Severity::Note]);
    }
}
