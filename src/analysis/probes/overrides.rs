//! Warnings for policies that silently take another's settings away.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use crate::analysis::envoy_gateway::policies;
use crate::analysis::envoy_gateway::setting::{InForce, Override};
use crate::analysis::prepare::Desired;
use crate::analysis::routing::Router;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey};

/// The settings that were lost, and the host names for which they were.
type Loss<'a> = (Vec<String>, BTreeSet<&'a str>);

pub fn findings(desired: &Desired, router: &Router<'_>) -> Vec<Finding> {
    let mut found: IndexMap<(ObjectKey, ObjectKey), Loss<'_>> = IndexMap::new();
    for route in &router.routes {
        for attachment in &route.attachments {
            let listener = &router.topology.listeners[attachment.listener];
            for matched in &router.matches[route.matches.clone()] {
                for Override { by, of, mut lost } in
                    InForce::new(&router.topology, route.value, matched.rule, listener).overrides
                {
                    // What gatelab itself added to a policy is no loss to the user.
                    let Some(own) = desired.manifests.get(&key_of(of)) else { continue };
                    lost.retain(|key| key.contains('.') || !own.value["spec"][key].is_null());
                    let hosts = attachment.hosts.iter().map(String::as_str);
                    if !lost.is_empty() {
                        found.entry((key_of(by), key_of(of))).or_insert((lost, BTreeSet::new())).1.extend(hosts);
                    }
                }
            }
        }
    }
    let finding = |((by, of), (lost, hosts)): ((ObjectKey, ObjectKey), Loss<'_>)| {
        let merges = desired.objects[&by].value.text("/spec/mergeType").ends_with("Merge");
        let opens = lost.iter().any(|key| policies::find(&of.kind, key).is_access_control());
        let (lost, hosts) = (lost.join(", "), Vec::from_iter(hosts.into_iter().take(3)).join(", "));
        let (message, remedy) = match (merges, opens) {
            (true, _) => (
                format!("the merge replaces the {lost} of {of} with its own, so those do not hold for {hosts}"),
                "repeat them in this policy",
            ),
            (_, true) => (
                format!("it replaces {of}, so {hosts} is no longer behind that policy's {lost}"),
                "repeat the settings in this policy, or set mergeType",
            ),
            _ => (
                format!("it replaces {of}, whose {lost} does not hold for {hosts}"),
                "repeat the settings in this policy, or set mergeType",
            ),
        };
        desired.located(Finding::new(Code::PolicyOverridden, message, remedy), &by, "spec")
    };
    found.into_iter().map(finding).collect()
}
