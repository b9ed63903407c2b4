//! Judges the conditions in an object's status. Only those of its current generation count.

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::k8s::Object;
use crate::model::k8s::condition::{self, Condition};
use crate::model::outcome::Mismatch;
use crate::scenario::format;
use crate::scenario::matcher::shown;

/// What a `status` step expects.
pub struct Conditions {
    pub(in crate::scenario) parent: Option<Parent>,
    pub(in crate::scenario) listener: Option<String>,
    /// By type.
    pub(in crate::scenario) wanted: IndexMap<String, format::Condition>,
}

/// A route's parent or a policy's ancestor, as a step names it.
pub struct Parent {
    pub namespace: Option<String>,
    pub name: String,
}

/// A list of conditions: the object's own, a parent's or a listener's.
struct Scope {
    /// Empty for the object's own.
    label: String,
    current: Vec<Condition>,
}

impl Scope {
    fn new(label: String, part: &Value, object: &Value) -> Self {
        let all = condition::listed_in(part, condition::Scope::Object, object);
        Self { label, current: all.into_iter().filter(|condition| condition.current).collect() }
    }

    fn get(&self, kind: &str) -> Option<&Condition> {
        self.current.iter().find(|condition| condition.kind == kind)
    }

    fn key(&self, key: &str) -> String {
        if self.label.is_empty() { key.into() } else { format!("{key} ({})", self.label) }
    }
}

impl Conditions {
    /// `None` means that there is no such object.
    pub fn judge(&self, object: Option<&Value>) -> Vec<Mismatch> {
        let Some(object) = object else { return vec![Mismatch::new("object", "present", "absent")] };
        let scopes = self.scopes(object);
        if scopes.is_empty() {
            let parent = self.parent.iter().map(|parent| format!("parent {}", parent.name));
            let listener = self.listener.iter().map(|name| format!("listener {name}"));
            let expected = format!("conditions for {}", parent.chain(listener).join(", "));
            return vec![Mismatch::new("status", expected, "the object has no such part")];
        }
        let silent: Vec<&Scope> = scopes.iter().filter(|scope| scope.current.is_empty()).collect();
        if !silent.is_empty() {
            let generation = &object["metadata"]["generation"];
            let expected = format!("conditions for generation {generation}");
            return silent
                .iter()
                .map(|scope| Mismatch::new(scope.key("status"), &expected, "none from the controller"))
                .collect();
        }
        let mut found = Vec::new();
        for (kind, wanted) in &self.wanted {
            for scope in scopes_that_must_report(&scopes, kind) {
                found.extend(judge(scope, kind, wanted));
            }
        }
        found
    }

    /// The conditions that `judge` looks at, for a report.
    pub fn observed(&self, object: &Value) -> Value {
        let scopes = self.scopes(object);
        let entries = scopes.iter().flat_map(|scope| {
            scope.current.iter().map(|Condition { kind, status, reason, message, .. }| {
                (scope.key(kind), json!({"status": status, "reason": reason, "message": message}))
            })
        });
        entries.collect()
    }

    /// The lists of conditions that the step is about.
    fn scopes(&self, object: &Value) -> Vec<Scope> {
        let mut scopes = self.parent_scopes(object);
        scopes.extend(self.ancestor_scopes(object));
        if scopes.is_empty() && self.parent.is_none() {
            if self.listener.is_none() {
                scopes.push(Scope::new(String::new(), &object["status"], object));
            }
            scopes.extend(self.listener_scopes(object));
        }
        scopes
    }

    /// The parents are taken from the spec, so that one for which no controller wrote a status is not overlooked.
    fn parent_scopes(&self, object: &Value) -> Vec<Scope> {
        let mut scopes = Vec::new();
        for reference in object.items("/spec/parentRefs").iter().filter(|reference| self.selects(reference, object)) {
            let current = object["status"]
                .items("/parents")
                .iter()
                .filter(|entry| same_parent(&entry["parentRef"], reference, object))
                .map(|entry| Scope::new(label(reference), entry, object))
                .find(|scope| !scope.current.is_empty());
            scopes.push(current.unwrap_or(Scope { label: label(reference), current: Vec::new() }));
        }
        scopes
    }

    fn ancestor_scopes(&self, object: &Value) -> Vec<Scope> {
        object["status"]
            .items("/ancestors")
            .iter()
            .filter(|entry| self.selects(&entry["ancestorRef"], object))
            .map(|entry| Scope::new(label(&entry["ancestorRef"]), entry, object))
            .filter(|scope| !scope.current.is_empty())
            .collect()
    }

    /// A listener with no current condition is included only if the step names it.
    fn listener_scopes(&self, object: &Value) -> Vec<Scope> {
        object["status"]
            .items("/listeners")
            .iter()
            .filter(|entry| self.listener.as_ref().is_none_or(|name| name == entry.text("/name")))
            .map(|entry| Scope::new(format!("listener {}", entry.text("/name")), entry, object))
            .filter(|scope| self.listener.is_some() || !scope.current.is_empty())
            .collect()
    }

    fn selects(&self, reference: &Value, object: &Value) -> bool {
        let is = |parent: &Parent| {
            parent.name == reference.text("/name")
                && parent.namespace.as_ref().is_none_or(|name| name == namespace(reference, object))
        };
        self.parent.as_ref().is_none_or(is)
            && self.listener.as_ref().is_none_or(|name| name == reference.text("/sectionName"))
    }
}

/// The scopes that must have a condition of this type. For a route or a policy, that is every parent. For a Gateway,
/// it is the levels that report the type: the Gateway itself, all of its listeners, or both. If the Gateway's own
/// condition is not True, it stands for the listeners too.
fn scopes_that_must_report<'s>(scopes: &'s [Scope], kind: &str) -> Vec<&'s Scope> {
    let [own, listeners @ ..] = scopes else { return Vec::new() };
    if !own.label.is_empty() {
        return scopes.iter().collect();
    }
    let on_listeners = listeners.iter().any(|scope| scope.get(kind).is_some());
    match own.get(kind) {
        None if on_listeners => listeners.iter().collect(),
        Some(condition) if on_listeners && condition.status == "True" => scopes.iter().collect(),
        _ => vec![own],
    }
}

fn judge(scope: &Scope, kind: &str, wanted: &format::Condition) -> Vec<Mismatch> {
    let state = |it: &Condition| format!("{} ({}: {})", it.status, it.reason, shown(&it.message));
    match (scope.get(kind), wanted.absent == Some(true)) {
        (None, true) => Vec::new(),
        (Some(condition), true) => vec![Mismatch::new(scope.key(kind), "absent", state(condition))],
        (None, false) => {
            let others = scope.current.iter().map(|condition| &condition.kind).join(", ");
            let expected = wanted.status.as_ref().map_or("present".into(), ToString::to_string);
            vec![Mismatch::new(scope.key(kind), expected, format!("absent; there are {others}"))]
        }
        (Some(condition), false) => {
            if let Some(status) = &wanted.status
                && !status.holds(Some(&condition.status))
            {
                return vec![Mismatch::new(scope.key(kind), status, state(condition))];
            }
            let mut found = Vec::new();
            if let Some(reason) = &wanted.reason {
                found.extend(reason.judge(&scope.key(&format!("{kind}.reason")), Some(&condition.reason)));
            }
            if let Some(message) = &wanted.message {
                found.extend(message.judge(&scope.key(&format!("{kind}.message")), Some(&condition.message)));
            }
            found
        }
    }
}

fn namespace<'a>(reference: &'a Value, object: &'a Value) -> &'a str {
    reference["namespace"].as_str().unwrap_or(object.namespace())
}

fn same_parent(a: &Value, b: &Value, object: &Value) -> bool {
    let kind = |reference: &Value| reference["kind"].as_str().unwrap_or("Gateway").to_owned();
    // Controllers may leave the port out of what they report.
    ["name", "sectionName"].iter().all(|key| a[key] == b[key])
        && (a["port"].is_null() || a["port"] == b["port"])
        && kind(a) == kind(b)
        && namespace(a, object) == namespace(b, object)
}

fn label(reference: &Value) -> String {
    match reference.text("/sectionName") {
        "" => format!("parent {}", reference.text("/name")),
        listener => format!("parent {}, listener {listener}", reference.text("/name")),
    }
}
