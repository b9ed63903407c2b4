//! Holds the statuses of a live cluster against the sandbox's. Where they agree, a rehearsal starts from what really runs.

use indexmap::IndexMap;
use itertools::Itertools;

use super::Snapshot;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::condition::Condition;
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::outcome::Recorder;

/// Adds a warning for each disagreement, and a count of the agreements. It does nothing for manifests from files.
pub fn record(recorder: &Recorder, manifests: &Manifests, snapshot: &Snapshot) {
    let Some(live) = manifests.live_conditions.as_ref().filter(|_| snapshot.controller) else { return };
    let mut compared = 0;
    let mut by_difference = IndexMap::<String, Vec<&ObjectKey>>::new();
    for (key, stored) in &snapshot.objects {
        if let Some(in_cluster) = live.get(key).filter(|it| !it.is_empty() || !stored.conditions.is_empty()) {
            compared += 1;
            if let Some(difference) = difference(in_cluster, &stored.conditions) {
                by_difference.entry(difference).or_default().push(key);
            }
        }
    }
    let agreeing = compared - by_difference.values().map(Vec::len).sum::<usize>();
    recorder.update(|run| {
        run.facts
            .push(format!("{agreeing} of {compared} objects have the same status in the cluster as in the sandbox"))
    });
    for (difference, keys) in by_difference {
        let others = match &keys[1..] {
            [] => String::new(),
            others => {
                format!("; it is the same with {} more, such as {}", others.len(), others.iter().take(3).join(", "))
            }
        };
        let remedy = "look for what the sandbox lacks, such as a setting, a Secret's data or a backend's pods; its verdict on \
                      this object may not hold in the cluster";
        let finding = Finding::new(Code::StatusDiffers, format!("{difference}{others}"), remedy);
        recorder.findings([manifests.located(finding, keys[0], "status")]);
    }
}

/// Only faults are compared, since much else is in a status that depends on the cluster, such as addresses.
fn difference(in_cluster: &[Condition], in_sandbox: &[Condition]) -> Option<String> {
    let fault_only_in = |own: &[Condition], other: &[Condition]| {
        let is_in_other = |it: &Condition| {
            other.iter().any(|twin| twin.is_bad() && (&twin.scope, &twin.kind) == (&it.scope, &it.kind))
        };
        // A parent that only one of them knows is another controller's.
        let is_shared = |it: &Condition| other.iter().any(|twin| twin.scope == it.scope);
        own.iter().find(|it| it.current && it.is_bad() && is_shared(it) && !is_in_other(it)).map(ToString::to_string)
    };
    let is_answered = |it: &Condition| in_cluster.iter().any(|twin| twin.current && twin.scope == it.scope);
    if in_sandbox.is_empty() {
        Some("it has a status in the cluster, and none in the sandbox".into())
    } else if !in_sandbox.iter().all(is_answered) {
        Some("the cluster's controller has written no current status for it, and the sandbox's has".into())
    } else if let Some(fault) = fault_only_in(in_cluster, in_sandbox) {
        Some(format!("only in the cluster, {fault}"))
    } else {
        fault_only_in(in_sandbox, in_cluster).map(|fault| format!("only in the sandbox, {fault}"))
    }
}
