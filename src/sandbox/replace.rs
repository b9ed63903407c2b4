//! How much of a running revision has to be replaced for the next one.
//!
//! A change in place is quickest, but leaves traces. The controller does not clear the status of an object that has
//! lost its target. A running Envoy keeps its last good configuration, is not sent again what it refused, and can keep
//! a changed cluster warming for 15 s. So the more has changed, the more is replaced.

use std::cell::LazyCell;
use std::collections::HashSet;

use serde_json::Value;

use crate::analysis::envoy_gateway::references;
use crate::analysis::prepare::{Desired, waves};
use crate::model::k8s::reference::{is_policy, is_route};
use crate::model::k8s::{Object, ObjectKey, field};
use crate::model::pair::Pair;

/// The fields that decide which controller, Gateway or route an object belongs to.
const ATTACHMENT: [&str; 7] = [
    "/metadata/labels",
    "/spec/parentRefs",
    "/spec/parentRef",
    "/spec/targetRefs",
    "/spec/targetRef",
    "/spec/targetSelectors",
    "/spec/gatewayClassName",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Replace {
    ChangedObjects,
    Proxies,
    Everything,
}

pub fn needed(revisions: Pair<&Desired>) -> Replace {
    let Pair { before, after } = revisions;
    if before.namespaces.iter().any(|(name, labels)| after.namespaces.get(name) != Some(labels)) {
        return Replace::Everything;
    }
    let mut needs = Vec::new();
    for (key, object) in &after.objects {
        needs.push(for_object(before.objects.get(key).map(|old| &old.value), &object.value));
    }
    let kept_data: HashSet<&ObjectKey> = after.data.iter().map(|data| &data.key).collect();
    let removed_data = before.data.iter().map(|data| &data.key).filter(|key| !kept_data.contains(key));
    let left = LazyCell::new(|| Dependents::of(after));
    for key in before.objects.keys().filter(|key| !after.objects.contains_key(*key)).chain(removed_data) {
        needs.push(if left.may_depend_on(key) { Replace::Everything } else { Replace::Proxies });
    }
    if before.data != after.data {
        needs.push(Replace::Proxies);
    }
    needs.into_iter().max().unwrap_or(Replace::ChangedObjects)
}

/// For an object that the later revision has.
fn for_object(old: Option<&Value>, new: &Value) -> Replace {
    let Some(old) = old else {
        return if is_route(new.kind()) { Replace::ChangedObjects } else { Replace::Proxies };
    };
    // A policy can name a rule as its target.
    let rule_names = |route| field::texts(route, "spec.rules[].name");
    if old == new {
        Replace::ChangedObjects
    } else if ATTACHMENT.iter().any(|path| old.pointer(path) != new.pointer(path)) {
        Replace::Everything
    } else if is_route(new.kind()) && rule_names(old).eq(rule_names(new)) {
        Replace::ChangedObjects
    } else if is_policy(new.kind()) {
        Replace::Proxies
    } else {
        Replace::Everything
    }
}

/// What the objects that are left depend on. One that loses its target keeps a stale status.
struct Dependents {
    referred_to: HashSet<ObjectKey>,
    /// A selector does not name the routes that it selects.
    has_selectors: bool,
    /// Such a policy has its ancestors through the routes and policies that use its Service.
    has_backend_tls: bool,
}

impl Dependents {
    fn of(left: &Desired) -> Self {
        Self {
            referred_to: left.values().flat_map(references).map(|reference| reference.to).collect(),
            has_selectors: left.values().any(|object| field::has(object, "spec.targetSelectors")),
            has_backend_tls: left.values().any(|object| object.kind() == "BackendTLSPolicy"),
        }
    }

    fn may_depend_on(&self, removed: &ObjectKey) -> bool {
        match removed.kind.as_str() {
            "Secret" | "ConfigMap" => self.referred_to.contains(removed),
            kind if is_policy(kind) => self.has_backend_tls,
            kind if is_route(kind) => self.referred_to.contains(removed) || self.has_selectors || self.has_backend_tls,
            _ => true,
        }
    }
}

/// Whether the objects whose age decides a conflict are the same, and are created in the same order.
pub fn have_same_ages(revisions: Pair<&Desired>) -> bool {
    let contenders = revisions.map(|desired| {
        let key = |index: &usize| Some(desired.objects.get_index(*index)?.0);
        Vec::from_iter(waves(desired, |_| true).iter().map(|wave| Vec::from_iter(wave.in_order.iter().filter_map(key))))
    });
    !contenders.differs()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::probes::tests::{GATEWAY, envoy, manifests, prepare, route};

    #[test]
    fn everything_is_replaced_only_where_a_status_could_be_stale() {
        let cart =
            |backend: &str| route("name: cart", &format!("rules: [{{backendRefs: [{{name: {backend}, port: 80}}]}}]"));
        let other = route("name: other", "hostnames: [other.test]");
        let login = |target: &str| {
            let target = format!("{{group: gateway.networking.k8s.io, kind: HTTPRoute, name: {target}}}");
            envoy("SecurityPolicy", &format!("targetRefs: [{target}], basicAuth: {{users: {{name: users}}}}"))
        };
        let revision = |parts: &[&str]| prepare(manifests(&format!("{GATEWAY}{}", parts.concat())));
        let before = revision(&[&cart("a"), &other, &login("cart")]);
        for (after, expected) in [
            (revision(&[&cart("b"), &other, &login("cart")]), Replace::ChangedObjects),
            (revision(&[&cart("a"), &other]), Replace::Proxies),
            (revision(&[&cart("a"), &login("cart")]), Replace::Proxies),
            (revision(&[&other, &login("cart")]), Replace::Everything),
            (revision(&[&cart("a"), &other, &login("gone")]), Replace::Everything),
        ] {
            assert_eq!(needed(Pair::new(&before, &after)), expected, "{:?}", Vec::from_iter(after.objects.keys()));
        }
    }
}
