//! Finds the edit that most likely caused a difference: one to an object that bears on the request, and to a field
//! that has that kind of effect.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Revision;
use super::edit::Edit;
use super::edits::Edits;
use super::symptom::Symptom;
use crate::analysis::envoy_gateway::references;
use crate::analysis::envoy_gateway::resource_name::RuleId;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::probes::Subject;
use crate::model::k8s::reference::{self, Role, is_policy, is_route, key_of};
use crate::model::k8s::{ObjectKey, field};
use crate::model::pair::{Pair, Side};

/// The keys that decide which rule takes a request.
const ROUTING: [&str; 5] = ["matches", "hostnames", "parentRefs", "listeners", "labels"];

pub struct Causes<'a> {
    revisions: Pair<&'a Revision<'a>>,
    edits: &'a Edits<'a>,
    /// Places in the list of edits, by the key that the object has on either side.
    by_object: HashMap<ObjectKey, Vec<usize>>,
    known: HashMap<Symptom, Option<usize>>,
}

impl<'a> Causes<'a> {
    pub fn new(revisions: Pair<&'a Revision<'a>>, edits: &'a Edits<'a>) -> Self {
        let mut by_object = HashMap::<ObjectKey, Vec<usize>>::new();
        for (index, edit) in edits.list.iter().enumerate() {
            for key in Side::BOTH.into_iter().filter_map(|side| edit.object(side)) {
                // A grant bears on whatever refers into its namespace.
                let key = if key.kind == "ReferenceGrant" { grants_in(&key.namespace) } else { key };
                by_object.entry(key).or_default().push(index);
            }
        }
        Self { revisions, edits, by_object, known: HashMap::new() }
    }

    /// A place in the list of edits, or `None` if no edit bears on it.
    pub fn find(&mut self, symptom: &Symptom) -> Option<usize> {
        if let Some(known) = self.known.get(symptom) {
            return *known;
        }
        let involved: HashSet<ObjectKey> =
            Side::BOTH.into_iter().flat_map(|side| self.involved(side, symptom)).collect();
        let candidates = involved.iter().filter_map(|key| self.by_object.get(key)).flatten().copied();
        let ranked = candidates.map(|index| (likelihood(&self.edits.list[index], symptom), std::cmp::Reverse(index)));
        let found = ranked.filter(|(likelihood, _)| *likelihood > 0).max().map(|(_, index)| index.0);
        *self.known.entry(symptom.clone()).or_insert(found)
    }

    /// The routes, Gateway, listeners and listeners' policies of one revision at which a symptom showed.
    fn starting_points(&self, side: Side, symptom: &Symptom) -> Vec<ObjectKey> {
        let router = &self.revisions[side].router;
        let topology = &router.topology;
        let routes = symptom.rules.iter().flatten().map(|rule| rule.route.clone());
        let mut keys: Vec<ObjectKey> = routes.chain(symptom.gateways[side].clone()).collect();
        for (index, listener) in topology.listeners.iter().enumerate() {
            let is_on_the_port = symptom.port.is_none_or(|port| port == container_port(listener.socket.1));
            if Some(key_of(listener.gateway)) != symptom.gateways[side] || !is_on_the_port {
                continue;
            }
            keys.push(key_of(listener.owner));
            keys.extend(topology.policies(listener.owner, listener.spec.name()).into_iter().map(key_of));
            keys.extend(topology.class(listener.gateway).map(key_of));
            // The settings of TCP, TLS and UDP routes are in the filter chain, where no rule is named.
            if symptom.rules.is_empty() {
                let attached = router.routes.iter().filter(|it| it.attachments.iter().any(|it| it.listener == index));
                keys.extend(attached.map(|route| key_of(route.value)));
            }
        }
        keys
    }

    /// The starting points, with their policies and all that those refer to.
    fn involved(&self, side: Side, symptom: &Symptom) -> HashSet<ObjectKey> {
        let topology = &self.revisions[side].router.topology;
        let mut open = self.starting_points(side, symptom);
        let mut found = HashSet::new();
        while let Some(key) = open.pop() {
            if !found.insert(key.clone()) {
                continue;
            }
            found.extend([reference::key("", "Namespace", "", &key.namespace), grants_in(&key.namespace)]);
            let bare = serde_json::json!({"apiVersion": "v1", "kind": key.kind, "metadata": {"name": key.name, "namespace": key.namespace}});
            let given = self.revisions[side].desired.manifests.get(&key).map(|manifest| &manifest.value);
            let object: &Value = given.or(topology.get(&key)).unwrap_or(&bare);
            let sections =
                ["spec.rules[].name", "spec.ports[].name"].into_iter().flat_map(|it| field::texts(object, it));
            open.extend(sections.chain([""]).flat_map(|section| topology.policies(object, section)).map(key_of));
            let used = references(object).into_iter().filter(|it| !matches!(it.role, Role::Parent | Role::Target));
            open.extend(used.map(|reference| reference.to));
        }
        found
    }
}

fn grants_in(namespace: &str) -> ObjectKey {
    reference::key("", "ReferenceGrant", namespace, "")
}

/// Zero for an edit that cannot have caused the symptom.
fn likelihood(edit: &Edit<'_>, symptom: &Symptom) -> usize {
    let kind = edit.manifest().id.kind.as_str();
    let is_its_rule = |side: Side| match (&symptom.rules[side], edit.rules[side]) {
        (Some(RuleId { route, index }), Some(edited)) => {
            edit.object(side).as_ref() == Some(route) && index.is_none_or(|index| index == edited)
        }
        _ => false,
    };
    let is_in_a_rule = edit.is_in_a_rule();
    let is_routing =
        ROUTING.contains(&edit.key.as_str()) || (edit.key.is_empty() && (is_route(kind) || kind == "Gateway"));
    let nearness = match kind {
        _ if is_in_a_rule && !symptom.rules.is_empty() && !Side::BOTH.into_iter().any(is_its_rule) => return 0,
        // These matter only where the oldest or the first of several wins.
        _ if edit.key == Edit::MOVED || ["name", "apiVersion"].contains(&edit.key.as_str()) => {
            return usize::from(symptom.is_rerouted);
        }
        _ if is_routing && kind != "Gateway" && !symptom.is_rerouted && edit.key != "labels" => 3,
        _ if is_in_a_rule => 30,
        _ if is_policy(kind) && edit.key.starts_with("target") => 20,
        _ if is_policy(kind) || is_route(kind) => 25,
        "Service" | "Secret" | "Namespace" if edit.is_whole_object() => 2,
        _ => 15,
    };
    let is_subject = |subject: &Subject| {
        Side::BOTH.into_iter().any(|side| edit.object(side).as_ref() == Some(&subject.object))
            && (edit.key.is_empty() || edit.key.starts_with("target") || subject.field.contains(&edit.key))
    };
    let clues = [
        (symptom.is_rerouted && is_routing, 200),
        (symptom.is_about_access && kind == "SecurityPolicy", 100),
        (symptom.keys.iter().any(|key| edit.touches(key)), 70),
        (symptom.subjects.iter().any(is_subject), 80),
    ];
    nearness + clues.into_iter().filter_map(|(holds, weight)| holds.then_some(weight)).sum::<usize>()
}
