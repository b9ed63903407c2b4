//! The order in which to create objects so that conflicts end as they do in the user's cluster.
//!
//! The older object wins a conflict, and a creation time is only exact to the second. Waiting a second for every
//! object would take too long, so only those that could conflict are kept apart.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use super::Desired;
use crate::analysis::routing::matches::{Match, Path, Rank, RequestPart, matches};
use crate::analysis::routing::topology::Topology;
use crate::model::finding::ObjectName;
use crate::model::k8s::reference::{is_listener_set, is_policy, is_route, key_of};
use crate::model::k8s::view::Policy;
use crate::model::k8s::{Object, ObjectKey, field};

/// Indices in `Desired::objects` of objects to create at about the same time. The next wave must start in a later
/// second.
#[derive(Default)]
pub struct Wave {
    /// These may conflict, so they must be created one after another.
    pub in_order: Vec<usize>,
    pub any_order: Vec<usize>,
}

/// Two objects can conflict only if they have a claim in common.
#[derive(PartialEq, Eq, Hash)]
enum Claim {
    /// A kind of policy on one target or, where selectors hide the targets, on any.
    Policy { kind: String, target: Option<ObjectName> },
    /// A port of a proxy.
    Socket((ObjectKey, u16)),
    /// The requests for a host name that fit a match, or all of them if the order of routes is preserved.
    Requests { socket: (ObjectKey, u16), host: String, signature: Option<Signature> },
}

/// What two matches must share in order to tie for a request.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Signature {
    rank: Rank,
    /// Empty for a regular expression, since two different ones may fit the same path.
    path: String,
    exact_values: Vec<String>,
}

impl Signature {
    fn of(matched: &Match<'_>) -> Self {
        let path = match &matched.path {
            Path::Prefix(prefix) => prefix,
            Path::Whole(pattern) if pattern.is_exact() => pattern.text(),
            Path::Whole(_) => "",
        };
        let exact =
            matched.conditions.iter().filter(|(part, pattern)| pattern.is_exact() && *part != RequestPart::Method);
        let exact_values = exact.map(|(_, pattern)| pattern.text().into()).collect();
        Self { rank: matched.rank(), path: path.into(), exact_values }
    }
}

/// Objects of equal age can be created in the same second.
#[derive(Clone, Copy, PartialEq)]
enum Age {
    /// Only an object that was dumped from a cluster has a time.
    Created(Option<Timestamp>),
    AddedByTheChange,
}

/// An object that has been given its wave.
struct Placed {
    /// Its index in `Desired::objects`.
    index: usize,
    age: Age,
    wave: usize,
    may_conflict: bool,
}

pub fn waves(desired: &Desired, include: impl Fn(&Value) -> bool) -> Vec<Wave> {
    let topology = desired.topology();
    let has_selectors = desired.values().any(|object| field::has(object, "spec.targetSelectors"));
    let mut placed: Vec<Placed> = Vec::new();
    // For each claim, the index in `placed` of the last object that had it.
    let mut holders: HashMap<Claim, usize> = HashMap::new();
    for (index, (key, object)) in desired.objects.iter().enumerate().filter(|(_, (_, object))| include(&object.value)) {
        let age = if desired.manifests.added.contains(key) {
            Age::AddedByTheChange
        } else {
            Age::Created(desired.manifests.get(key).and_then(|manifest| manifest.created))
        };
        let mut own = Placed { index, age, wave: 0, may_conflict: false };
        let claims = claims(&object.value, &topology, has_selectors);
        for &holder in claims.iter().filter_map(|claim| holders.get(claim)) {
            let older = &mut placed[holder];
            let earliest = if older.age == age { older.wave } else { older.wave + 1 };
            own.wave = own.wave.max(earliest);
            own.may_conflict = true;
            older.may_conflict = true;
        }
        holders.extend(claims.into_iter().map(|claim| (claim, placed.len())));
        placed.push(own);
    }

    let mut waves: Vec<Wave> = Vec::new();
    for Placed { index, wave, may_conflict, .. } in placed {
        waves.resize_with(waves.len().max(wave + 1), Wave::default);
        if may_conflict {
            waves[wave].in_order.push(index);
        } else {
            waves[wave].any_order.push(index);
        }
    }
    waves
}

fn claims(object: &Value, topology: &Topology<'_>, has_selectors: bool) -> Vec<Claim> {
    let kind = object.kind();
    if is_policy(kind) && has_selectors {
        vec![Claim::Policy { kind: kind.into(), target: None }]
    } else if is_policy(kind) {
        let targets = Policy(object).targets().map(|(target, _)| ObjectName::from(&target.to));
        targets.map(|target| Claim::Policy { kind: kind.into(), target: Some(target) }).collect()
    } else if kind == "Gateway" || is_listener_set(kind) {
        topology.declared_by(&key_of(object)).map(|(_, listener)| Claim::Socket(listener.socket.clone())).collect()
    } else if is_route(kind) {
        route_claims(object, topology)
    } else {
        Vec::new()
    }
}

fn route_claims(route: &Value, topology: &Topology<'_>) -> Vec<Claim> {
    let signatures: Vec<Signature> = matches(route, topology).iter().map(Signature::of).collect();
    let mut claims = Vec::new();
    for attachment in topology.attachments(route) {
        let listener = &topology.listeners[attachment.listener];
        for host in attachment.hosts {
            let claim = |signature| Claim::Requests { socket: listener.socket.clone(), host: host.clone(), signature };
            if topology.preserves_order(listener.gateway) {
                claims.push(claim(None));
            } else {
                claims.extend(signatures.iter().map(|signature| claim(Some(signature.clone()))));
            }
        }
    }
    claims
}
