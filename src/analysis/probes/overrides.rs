//! Warnings for policies that silently take another's settings away.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;

use crate::analysis::envoy_gateway::policies;
use crate::analysis::envoy_gateway::setting::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::Router;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Policy;
use crate::model::k8s::{Object, ObjectKey};

/// What one policy takes away from another.
struct Loss<'a> {
    /// The lost keys, and then the replaced lists.
    settings: Vec<&'a str>,
    hosts: BTreeSet<&'a str>,
}

pub fn findings(desired: &Desired, router: &Router<'_>) -> Vec<Finding> {
    let mut losses: IndexMap<(ObjectKey, ObjectKey), Loss<'_>> = IndexMap::new();
    for route in &router.routes {
        for attachment in &route.attachments {
            let listener = &router.topology.listeners[attachment.listener];
            let matches = router.matches[route.matches.clone()].iter();
            for found in matches.flat_map(|matched| InForce::new(&router.topology, matched.rule, listener).overrides) {
                // What gatelab itself added to a policy is no loss to the user.
                let Some(written) = desired.manifests.get(&key_of(found.of)) else { continue };
                let lost_keys = found.lost_keys.into_iter().filter(|key| Policy(&written.value).sets(key));
                let settings: Vec<&str> = lost_keys.chain(found.replaced_lists).collect();
                if !settings.is_empty() {
                    let entry = losses.entry((key_of(found.by), key_of(found.of)));
                    let loss = entry.or_insert(Loss { settings, hosts: BTreeSet::new() });
                    loss.hosts.extend(attachment.hosts.iter().map(String::as_str));
                }
            }
        }
    }
    losses.iter().map(|((by, of), loss)| finding(desired, by, of, loss)).collect()
}

fn finding(desired: &Desired, by: &ObjectKey, of: &ObjectKey, loss: &Loss<'_>) -> Finding {
    let lost = loss.settings.join(", ");
    let hosts = loss.hosts.iter().take(3).join(", ");
    let merges = desired.objects[by].value.text("/spec/mergeType").ends_with("Merge");
    let message = if merges {
        format!("the merge replaces the {lost} of {of} with its own, so those do not hold for {hosts}")
    } else if loss.settings.iter().any(|key| policies::find(&of.kind, key).is_access_control()) {
        format!("it replaces {of}, so {hosts} is no longer behind that policy's {lost}")
    } else {
        format!("it replaces {of}, whose {lost} does not hold for {hosts}")
    };
    let remedy =
        if merges { "repeat them in this policy" } else { "repeat the settings in this policy, or set mergeType" };
    desired.located(Finding::new(Code::PolicyOverridden, message, remedy), by, "spec")
}
