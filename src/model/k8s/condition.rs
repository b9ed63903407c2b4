//! Reads the conditions of any Gateway API or Envoy Gateway object.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::k8s::Object;

/// What a condition is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Object,
    /// A route's parent or a policy's ancestor.
    Parent {
        kind: String,
        namespace: String,
        name: String,
        section: Option<String>,
    },
    Listener(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub scope: Scope,
    /// The condition's `type`.
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    pub message: String,
    /// It was written for the object's present generation.
    pub current: bool,
}

impl Condition {
    pub fn is_bad(&self) -> bool {
        match self.kind.as_str() {
            "Accepted" | "Programmed" | "ResolvedRefs" | "BackendsAvailable" => self.status == "False",
            "Conflicted" | "PartiallyInvalid" | "Invalid" => self.status == "True",
            _ => false,
        }
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.current && self.kind == kind && self.status == "True"
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.scope {
            Scope::Object => {}
            Scope::Parent { kind, name, .. } => write!(f, "on {kind} {name}, ")?,
            Scope::Listener(name) => write!(f, "on listener {name}, ")?,
        }
        write!(f, "{} is {} ({}): {}", self.kind, self.status, self.reason, self.message)
    }
}

pub fn conditions(object: &Value) -> Vec<Condition> {
    let parent = |reference: &Value| Scope::Parent {
        kind: reference["kind"].as_str().unwrap_or("Gateway").into(),
        namespace: reference["namespace"].as_str().unwrap_or(object.namespace()).into(),
        name: reference.text("/name").into(),
        section: reference["sectionName"].as_str().map(Into::into),
    };
    let mut all = listed_in(&object["status"], Scope::Object, object);
    for entry in object.items("/status/parents") {
        all.extend(listed_in(entry, parent(&entry["parentRef"]), object));
    }
    for entry in object.items("/status/ancestors") {
        all.extend(listed_in(entry, parent(&entry["ancestorRef"]), object));
    }
    for entry in object.items("/status/listeners") {
        all.extend(listed_in(entry, Scope::Listener(entry.text("/name").into()), object));
    }
    all
}

/// The conditions of one part of an object's status: the status itself, a parent's entry or a listener's.
pub fn listed_in(part: &Value, scope: Scope, object: &Value) -> Vec<Condition> {
    let read = |condition: &Value| Condition {
        scope: scope.clone(),
        kind: condition.text("/type").into(),
        status: condition.text("/status").into(),
        reason: condition.text("/reason").into(),
        message: condition.text("/message").into(),
        current: is_current(condition, object),
    };
    part.items("/conditions").iter().map(read).collect()
}

/// Whether a condition was written for the object's present generation. Envoy Gateway v1.2 names none when it accepts a
/// policy. That counts only while the policy has had a single generation, since it could otherwise be stale.
fn is_current(condition: &Value, object: &Value) -> bool {
    let generation = &object["metadata"]["generation"];
    match condition.get("observedGeneration") {
        Some(observed) => observed == generation,
        None => generation.is_null() || (*generation == 1 && object["status"].get("ancestors").is_some()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_that_names_no_generation_counts_only_on_a_policy_that_never_changed() {
        let holds = |holder: &str, generation: u32| {
            let status = json!({holder: [{"conditions": [{"type": "Accepted", "status": "True"}]}]});
            conditions(&json!({"metadata": {"generation": generation}, "status": status}))[0].holds("Accepted")
        };
        assert_eq!([holds("ancestors", 1), holds("ancestors", 2), holds("parents", 1)], [true, false, false]);
    }

    #[test]
    fn a_condition_of_an_older_generation_does_not_hold() {
        let accepted = |generation: u32| {
            let condition = json!({"type": "Accepted", "status": "True", "observedGeneration": generation});
            let parent = json!({"parentRef": {"name": "edge"}, "conditions": [condition]});
            let route = json!({"metadata": {"namespace": "shop", "generation": 2}, "status": {"parents": [parent]}});
            conditions(&route).remove(0)
        };
        assert!(accepted(2).holds("Accepted"));
        assert!(!accepted(1).holds("Accepted"));
        assert!(matches!(accepted(2).scope, Scope::Parent { namespace, .. } if namespace == "shop"));
    }
}
