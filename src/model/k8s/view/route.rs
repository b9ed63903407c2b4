//! Routes of every kind, with their rules and backends.

use serde_json::Value;

use crate::model::k8s::reference::{self, Role};
use crate::model::k8s::{Object, ObjectKey, field};

/// The largest weight that the API allows.
pub const MAX_WEIGHT: u64 = 1_000_000;

/// The API server gives an HTTPRoute without rules one that matches every request and has no backend.
static DEFAULT_RULE: Value = Value::Null;

#[derive(Clone, Copy)]
pub struct Route<'a>(pub &'a Value);

impl<'a> Route<'a> {
    /// Whether it is an HTTPRoute or a GRPCRoute. Only those choose a rule for each request.
    pub fn is_http(self) -> bool {
        matches!(self.0.kind(), "HTTPRoute" | "GRPCRoute")
    }

    /// A route that names no host takes all those of its listener.
    pub fn hostnames(self) -> Vec<&'a str> {
        field::texts(self.0, "spec.hostnames[]").collect()
    }

    /// The rules as they are written.
    pub fn rules(self) -> impl Iterator<Item = Rule<'a>> {
        let rules = self.0.items("/spec/rules").iter().enumerate();
        rules.map(move |(index, value)| Rule { route: self.0, index, value })
    }

    /// The rules as the API server stores them.
    pub fn rules_or_default(self) -> Vec<Rule<'a>> {
        let mut rules: Vec<Rule<'a>> = self.rules().collect();
        if rules.is_empty() && self.0.kind() == "HTTPRoute" {
            rules.push(Rule { route: self.0, index: 0, value: &DEFAULT_RULE });
        }
        rules
    }
}

/// One entry of a route's `rules`.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub route: &'a Value,
    pub index: usize,
    pub value: &'a Value,
}

impl<'a> Rule<'a> {
    /// Such as `spec.rules[0].timeouts`.
    pub fn field_of(self, key: &str) -> String {
        format!("spec.rules[{}].{key}", self.index)
    }

    pub fn name(self) -> Option<&'a str> {
        self.value["name"].as_str()
    }

    /// Each match with its field. A rule without matches takes every request, so it has one that is null, whose field
    /// is the nearest that the user wrote.
    pub fn matches(self) -> Vec<(String, &'a Value)> {
        let written = field::each(self.value, "matches[]");
        if std::ptr::eq(self.value, &DEFAULT_RULE) {
            vec![("spec".into(), &Value::Null)]
        } else if written.is_empty() {
            vec![(format!("spec.rules[{}]", self.index), &Value::Null)]
        } else {
            written.into_iter().map(|(field, value)| (self.field_of(&field), value)).collect()
        }
    }

    /// The settings of each of its filters of one type, which is given by its key, such as `requestMirror`.
    pub fn filters(self, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        field::values(self.value, &format!("filters[].{key}"))
    }

    /// The settings of its first filter of one type, or null.
    pub fn filter(self, key: &str) -> &'a Value {
        self.filters(key).next().unwrap_or(&Value::Null)
    }

    pub fn has_filter(self, key: &str) -> bool {
        !self.filter(key).is_null()
    }

    /// The entries of its own `filters`, and then those of its backends'.
    pub fn all_filters(self) -> impl Iterator<Item = &'a Value> {
        field::values(self.value, "filters[]").chain(field::values(self.value, "backendRefs[].filters[]"))
    }

    /// Whether one of its backends has a filter of one type.
    pub fn has_backend_filter(self, key: &str) -> bool {
        self.backends().any(|backend| !backend.filter(key).is_null())
    }

    pub fn backends(self) -> impl Iterator<Item = BackendRef<'a>> {
        self.value.items("/backendRefs").iter().map(move |value| BackendRef { route: self.route, value })
    }

    /// The backends that get copies of its requests.
    pub fn mirror_backends(self) -> impl Iterator<Item = BackendRef<'a>> {
        self.filters("requestMirror.backendRef").map(move |value| BackendRef { route: self.route, value })
    }
}

/// A route's reference to a backend.
#[derive(Clone, Copy)]
pub struct BackendRef<'a> {
    pub route: &'a Value,
    pub value: &'a Value,
}

impl<'a> BackendRef<'a> {
    /// By default it names a Service in the route's namespace.
    pub fn key(self) -> ObjectKey {
        reference::resolve(self.route, self.value, Role::Backend)
    }

    pub fn weight(self) -> u64 {
        Self::weight_of(self.value)
    }

    /// The weight in a reference's JSON, for a caller that does not hold the route.
    pub fn weight_of(backend_ref: &Value) -> u64 {
        backend_ref["weight"].as_u64().unwrap_or(1)
    }

    /// The settings of its first filter of one type, or null.
    pub fn filter(self, key: &str) -> &'a Value {
        field::values(self.value, &format!("filters[].{key}")).next().unwrap_or(&Value::Null)
    }
}
