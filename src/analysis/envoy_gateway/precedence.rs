//! Which policies are in force on a rule, and which of them a nearer one overrides.

use std::borrow::Cow;

use serde_json::Value;

use super::policies;
pub use super::setting::InForce;
use super::setting::{Override, Setting};
use crate::analysis::routing::topology::{Listener, Topology};
use crate::model::k8s::reference::is_listener_set;
use crate::model::k8s::view::{Policy, Rule};
use crate::model::k8s::{Object, field};

/// The kinds of which only the policy nearest to a rule is in force.
const EXCLUSIVE_KINDS: [&str; 4] =
    ["ClientTrafficPolicy", "SecurityPolicy", "BackendTrafficPolicy", "EnvoyExtensionPolicy"];

/// Lists that people expect a merge to join, and that it replaces.
const MERGED_LISTS: [&str; 4] =
    ["authorization.rules", "jwt.providers", "apiKeyAuth.credentialRefs", "cors.allowOrigins"];

/// The policies on one target, such as a rule, a listener or a whole Gateway.
struct Level<'a> {
    policies: Vec<&'a Value>,
    /// The target is the route or its rule.
    is_on_route: bool,
}

/// The levels from the rule up to the GatewayClass.
fn levels<'a>(topology: &Topology<'a>, rule: Rule<'_>, listener: &Listener<'_>) -> Vec<Level<'a>> {
    let level = |target: &Value, section: &str| Level {
        policies: topology.policies(target, section),
        is_on_route: std::ptr::eq(target, rule.route),
    };
    let mut levels = Vec::new();
    if let Some(name) = rule.name() {
        levels.push(level(rule.route, name));
    }
    levels.push(level(rule.route, ""));
    levels.push(level(listener.owner, listener.spec.name()));
    levels.push(level(listener.owner, ""));
    if is_listener_set(listener.owner.kind()) {
        levels.push(level(listener.gateway, ""));
    }
    if let Some(class) = topology.class(listener.gateway) {
        levels.push(level(class, ""));
    }
    levels
}

/// Whether a policy's list leaves out an item of its parent's.
fn replaces(policy: &Value, parent: &Value, list: &str) -> bool {
    let pattern = format!("spec.{list}[]");
    let own: Vec<&Value> = field::values(policy, &pattern).collect();
    !own.is_empty() && field::values(parent, &pattern).any(|item| !own.contains(&item))
}

impl<'a> InForce<'a> {
    pub fn new(topology: &Topology<'a>, rule: Rule<'_>, listener: &Listener<'_>) -> Self {
        let levels = levels(topology, rule, listener);
        let attached: Vec<&Value> = levels.iter().flat_map(|level| level.policies.iter().copied()).collect();
        let mut in_force = Self::default();
        for kind in EXCLUSIVE_KINDS {
            in_force.add_nearest(kind, &levels);
        }
        // Patches do not replace one another.
        for patch in attached.iter().filter(|policy| policy.kind() == "EnvoyPatchPolicy") {
            in_force.add_settings(patch, None);
        }
        Self { attached, ..in_force }
    }

    /// The nearest policy of a kind replaces the others, unless it asks to be merged with the one on the route's
    /// parent.
    fn add_nearest(&mut self, kind: &str, levels: &[Level<'a>]) {
        let mut candidates = levels.iter().filter_map(|level| {
            let first = level.policies.iter().copied().find(|policy| policy.kind() == kind)?;
            Some((first, level))
        });
        let Some((nearest, _)) = candidates.next() else { return };
        let farther: Vec<_> = candidates.filter(|(other, _)| !std::ptr::eq(*other, nearest)).collect();
        let mut parent = None;
        if Policy(nearest).merges_with_parent() {
            parent = farther.iter().find(|(_, level)| !level.is_on_route).map(|(policy, _)| *policy);
        }
        self.add_settings(nearest, parent);

        for (other, _) in farther {
            let lost_keys: Vec<&str> = Policy(other).keys().filter(|key| self.get(kind, key).is_null()).collect();
            let mut replaced_lists = Vec::new();
            if parent.is_some_and(|parent| std::ptr::eq(parent, other)) {
                replaced_lists.extend(MERGED_LISTS.into_iter().filter(|list| replaces(nearest, other, list)));
            }
            if !lost_keys.is_empty() || !replaced_lists.is_empty() {
                self.overrides.push(Override { by: nearest, of: other, lost_keys, replaced_lists });
            }
        }
    }

    /// Adds a policy's own settings, and then those that it inherits from the parent that it is merged with.
    fn add_settings(&mut self, policy: &'a Value, parent: Option<&'a Value>) {
        let own = Policy(policy);
        for key in own.keys().filter(|key| own.sets(key)) {
            self.add_setting(policy, key, parent.filter(|parent| Policy(parent).setting(key).is_object()));
        }
        if let Some(parent) = parent {
            for key in Policy(parent).keys().filter(|key| Policy(parent).sets(key) && !own.sets(key)) {
                self.add_setting(parent, key, None);
            }
        }
    }

    fn add_setting(&mut self, policy: &'a Value, key: &'a str, parent: Option<&'a Value>) {
        let own = Policy(policy).setting(key);
        let value = match parent {
            Some(parent) => {
                let mut merged = Policy(parent).setting(key).clone();
                json_patch::merge(&mut merged, own);
                Cow::Owned(merged)
            }
            None => Cow::Borrowed(own),
        };
        self.settings.push(Setting { policy, key, value, parent, feature: policies::find(policy.kind(), key) });
    }
}
