//! Which policies are in force on a rule, and which of them a nearer one overrides.

use std::borrow::Cow;

use serde_json::Value;

use super::policies;
pub use super::setting::InForce;
use super::setting::{Override, Setting};
use crate::analysis::routing::topology::{Listener, Topology};
use crate::model::k8s::reference::is_listener_set;
use crate::model::k8s::{Object, field};

/// Keys of a policy's spec that say where it applies, and not what it does.
pub const ATTACHMENT: [&str; 5] = ["targetRef", "targetRefs", "targetSelectors", "mergeType", "type"];

const KINDS: [&str; 5] =
    ["ClientTrafficPolicy", "SecurityPolicy", "BackendTrafficPolicy", "EnvoyExtensionPolicy", "EnvoyPatchPolicy"];

/// Lists that people expect a merge to join, and that it replaces.
const MERGED_LISTS: [&str; 4] =
    ["authorization.rules", "jwt.providers", "apiKeyAuth.credentialRefs", "cors.allowOrigins"];

/// Whether a policy's list leaves out an item of its parent's.
fn replaces(policy: &Value, parent: &Value, list: &str) -> bool {
    let [own, theirs] =
        [policy, parent].map(|it| field::values(&it["spec"], &format!("{list}[]")).collect::<Vec<&Value>>());
    !own.is_empty() && theirs.iter().any(|item| !own.contains(item))
}

impl<'a> InForce<'a> {
    pub fn new(topology: &Topology<'a>, route: &Value, rule: &Value, listener: &Listener<'_>) -> Self {
        let mut targets = Vec::from_iter(rule["name"].as_str().map(|name| (route, name)));
        targets.extend([(route, ""), (listener.owner, listener.spec.text("/name")), (listener.owner, "")]);
        targets.extend(is_listener_set(listener.owner.kind()).then_some((listener.gateway, "")));
        targets.extend(topology.class(listener.gateway).map(|class| (class, "")));
        let levels: Vec<Vec<&Value>> =
            targets.iter().map(|(target, section)| topology.policies(target, section)).collect();

        let mut in_force = Self { attached: levels.concat(), ..Self::default() };
        for kind in KINDS {
            let of_kind = |policy: &&'a Value| policy.kind() == kind;
            if kind == "EnvoyPatchPolicy" {
                levels.iter().flatten().copied().filter(of_kind).for_each(|patch| in_force.take(patch, None));
                continue;
            }
            // The nearest policy replaces the others, unless it asks to be merged with the one on its parent.
            let mut nearest = levels.iter().zip(&targets).filter_map(|(level, (target, _))| {
                Some((level.iter().copied().find(of_kind)?, std::ptr::eq(*target, route)))
            });
            let Some((policy, _)) = nearest.next() else { continue };
            let merges = policy["spec"]["mergeType"].as_str().is_some_and(|how| how != "Replace");
            let farther: Vec<(&Value, bool)> = nearest.filter(|(other, _)| !std::ptr::eq(*other, policy)).collect();
            let parent = farther.iter().find(|(_, on_route)| merges && !on_route).map(|(parent, _)| *parent);
            in_force.take(policy, parent);
            for (other, _) in farther {
                let is_merged = parent.is_some_and(|parent| std::ptr::eq(parent, other));
                let keys = other["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
                let gone = keys.filter(|key| !ATTACHMENT.contains(&key.as_str()) && in_force.get(kind, key).is_null());
                let replaced = MERGED_LISTS.into_iter().filter(|list| is_merged && replaces(policy, other, list));
                let lost: Vec<String> = gone.cloned().chain(replaced.map(Into::into)).collect();
                in_force.overrides.extend((!lost.is_empty()).then_some(Override { by: policy, of: other, lost }));
            }
        }
        in_force
    }

    fn take(&mut self, policy: &'a Value, parent: Option<&'a Value>) {
        let entries =
            |policy: &'a Value| policy["spec"].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let inherited = parent.into_iter().flat_map(|parent| entries(parent).map(move |entry| (parent, entry)));
        let inherited = inherited.filter(|(_, (key, _))| policy["spec"][key].is_null());
        for (holder, (key, own)) in entries(policy).map(|entry| (policy, entry)).chain(inherited) {
            let mut value = Cow::Borrowed(own);
            let base = parent
                .map(|parent| &parent["spec"][key])
                .filter(|base| base.is_object() && std::ptr::eq(holder, policy));
            if let Some(base) = base {
                value = Cow::Owned(base.clone());
                json_patch::merge(value.to_mut(), own);
            }
            if !ATTACHMENT.contains(&key.as_str()) {
                self.settings.push(Setting {
                    policy: holder,
                    key,
                    value,
                    base,
                    feature: policies::find(holder.kind(), key),
                });
            }
        }
    }
}
