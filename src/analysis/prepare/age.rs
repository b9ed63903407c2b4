//! The order in which to create objects so that conflicts end as they do in the user's cluster.
//!
//! The older object wins a conflict, and a creation time is only exact to the second. Waiting a second for every
//! object would take too long, so only those that could conflict are kept apart.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use super::Desired;
use crate::analysis::routing::matches::{Path, RequestPart, matches};
use crate::analysis::routing::topology::Topology;
use crate::model::k8s::reference::{self, Role, is_listener_set, is_policy, is_route, key_of};
use crate::model::k8s::{Object, field};

/// Places in `Desired::objects` to create within about the same time. The next wave must start in a later second.
#[derive(Default)]
pub struct Wave {
    /// These may conflict, so they must be created one after another.
    pub in_order: Vec<usize>,
    pub any_order: Vec<usize>,
}

pub fn waves(desired: &Desired, include: impl Fn(&Value) -> bool) -> Vec<Wave> {
    let topology = desired.topology();
    let selecting = desired.values().any(|object| field::has(object, "spec.targetSelectors"));
    let mut holders: HashMap<String, (usize, Option<Timestamp>)> = HashMap::new();
    let mut placed: Vec<(usize, usize, bool)> = Vec::new();
    for (index, (key, object)) in desired.objects.iter().enumerate().filter(|(_, (_, object))| include(&object.value)) {
        let created = desired.manifests.get(key).and_then(|manifest| manifest.created);
        let claims = claims(&object.value, &topology, selecting);
        let (mut wave, mut contended) = (0, false);
        for &(place, theirs) in claims.iter().filter_map(|claim| holders.get(claim)) {
            wave = wave.max(placed[place].1 + usize::from(theirs != created));
            (placed[place].2, contended) = (true, true);
        }
        holders.extend(claims.into_iter().map(|claim| (claim, (placed.len(), created))));
        placed.push((index, wave, contended));
    }
    let mut waves: Vec<Wave> = Vec::new();
    for (index, wave, contended) in placed {
        waves.resize_with(waves.len().max(wave + 1), Wave::default);
        let Wave { in_order, any_order } = &mut waves[wave];
        if contended { in_order } else { any_order }.push(index);
    }
    waves
}

/// Two objects can conflict only if they share one of these.
fn claims(object: &Value, topology: &Topology<'_>, selecting: bool) -> Vec<String> {
    let kind = object.kind();
    if is_policy(kind) && selecting {
        vec![kind.into()]
    } else if is_policy(kind) {
        reference::with_role(object, Role::Target).map(|target| format!("{kind} {}", target.to)).collect()
    } else if kind == "Gateway" || is_listener_set(kind) {
        topology.declared_by(&key_of(object)).map(|(_, listener)| format!("{:?}", listener.socket)).collect()
    } else if is_route(kind) {
        route_claims(object, topology)
    } else {
        Vec::new()
    }
}

fn route_claims(route: &Value, topology: &Topology<'_>) -> Vec<String> {
    let signatures: Vec<String> = matches(route, topology)
        .iter()
        .map(|matched| {
            let path = match &matched.path {
                Path::Prefix(prefix) => prefix,
                Path::Whole(pattern) if pattern.is_exact() => pattern.text(),
                Path::Whole(_) => "",
            };
            let exact = matched
                .conditions
                .iter()
                .filter(|(place, pattern)| pattern.is_exact() && *place != RequestPart::Method);
            format!("{:?} {path} {:?}", matched.rank(), exact.map(|(_, pattern)| pattern.text()).collect::<Vec<_>>())
        })
        .collect();
    let mut claims = Vec::new();
    for attachment in topology.attachments(route) {
        let listener = &topology.listeners[attachment.listener];
        for host in attachment.hosts.iter().map(|host| format!("{:?} {host}", listener.socket)) {
            if topology.preserves_order(listener.gateway) {
                claims.push(host);
            } else {
                claims.extend(signatures.iter().map(|signature| format!("{host} {signature}")));
            }
        }
    }
    claims
}
