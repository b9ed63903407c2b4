//! Names rules, policies and backends with their places in the user's files, for `explain` and the map.

use indexmap::IndexMap;
use serde_json::Value;

use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::matches::{Match, filters};
use crate::analysis::routing::topology::Topology;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::BackendRef;
use crate::model::k8s::{Object, ObjectKey, field};
use crate::model::outcome::Cited;

pub fn cite(desired: &Desired, object: &Value, field: &str, text: impl ToString) -> Cited {
    let key = key_of(object);
    let (file, line) =
        desired.manifests.get(&key).map(|it| it.locate(field)).map(|at| (at.file.clone(), at.line())).unzip();
    let object = if file.is_some() { key.to_string() } else { format!("{key} (a stand-in)") };
    Cited { object, field: field.into(), file, line: line.flatten(), text: text.to_string() }
}

/// The policies in force with the keys that count, but for what only the sandbox has added.
pub fn policies(desired: &Desired, in_force: &InForce<'_>) -> Vec<Cited> {
    let mut all = IndexMap::<ObjectKey, (&Value, Vec<&str>)>::new();
    for setting in &in_force.settings {
        let key = key_of(setting.policy);
        if desired.manifests.get(&key).is_some_and(|own| !own.value["spec"][setting.key].is_null()) {
            all.entry(key).or_insert((setting.policy, Vec::new())).1.push(setting.key);
        }
    }
    all.values().map(|(policy, keys)| cite(desired, policy, &format!("spec.{}", keys[0]), keys.join(", "))).collect()
}

/// A rule's backends, such as `cart:8080 (weight 9)`, or what answers in their place.
pub fn backends<'a>(matched: &Match<'a>, topology: &Topology<'a>) -> Vec<String> {
    let Match { route, rule, .. } = *matched;
    if filters(rule, topology).any(|filter| field::has(filter, "spec.directResponse")) {
        return vec!["a direct response".into()];
    }
    if rule.has_filter("requestRedirect") {
        return vec!["a redirect".into()];
    }
    let describe = |backend: BackendRef<'_>| {
        let ObjectKey { namespace, name, .. } = backend.key();
        let mut text = if namespace == route.namespace() { name } else { format!("{namespace}/{name}") };
        if let Some(port) = backend.value["port"].as_u64() {
            text += &format!(":{port}");
        }
        if rule.backends().count() > 1 {
            text += &format!(" (weight {})", backend.weight());
        }
        text
    };
    rule.backends().map(describe).collect()
}
