//! Finds the edit that most likely caused a difference: one to an object that bears on the request, and to a field
//! that has that kind of effect.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Revision;
use super::edits::{Edit, Edits};
use crate::analysis::envoy_gateway::references;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::probes::Subject;
use crate::model::k8s::reference::{self, Role, is_policy, is_route, key_of};
use crate::model::k8s::{ObjectKey, field};

/// The keys that decide which rule takes a request.
const ROUTING: [&str; 5] = ["matches", "hostnames", "parentRefs", "listeners", "labels"];

/// Where a difference showed, and what kind it is.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Symptom {
    /// In each revision.
    pub gateways: [Option<ObjectKey>; 2],
    /// The container's port.
    pub port: Option<u16>,
    /// The route that took the request in each revision, and its rule.
    pub routes: [Option<(ObjectKey, Option<usize>)>; 2],
    /// Another match takes the request now, or none does.
    pub is_rerouted: bool,
    /// Access control answers in one revision.
    pub is_about_access: bool,
    /// The settings that the request was made to try.
    pub subjects: Vec<Subject>,
    /// The keys that have such an effect.
    pub keys: Vec<&'static str>,
}

pub struct Causes<'a> {
    revisions: [&'a Revision<'a>; 2],
    edits: &'a Edits<'a>,
    /// Places in the list of edits, by the key that the object has on either side.
    by_object: HashMap<ObjectKey, Vec<usize>>,
    known: HashMap<Symptom, Option<usize>>,
}

impl<'a> Causes<'a> {
    pub fn new(revisions: [&'a Revision<'a>; 2], edits: &'a Edits<'a>) -> Self {
        let mut by_object = HashMap::<ObjectKey, Vec<usize>>::new();
        for (index, edit) in edits.list.iter().enumerate() {
            // A grant bears on whatever refers into its namespace.
            let key = |key: ObjectKey| if key.kind == "ReferenceGrant" { grants_in(&key.namespace) } else { key };
            [0, 1]
                .into_iter()
                .filter_map(|side| edit.object(side))
                .for_each(|it| by_object.entry(key(it)).or_default().push(index));
        }
        Self { revisions, edits, by_object, known: HashMap::new() }
    }

    /// A place in the list of edits, or `None` if no edit bears on it.
    pub fn find(&mut self, symptom: &Symptom) -> Option<usize> {
        if let Some(known) = self.known.get(symptom) {
            return *known;
        }
        let involved: HashSet<ObjectKey> = [0, 1].into_iter().flat_map(|side| self.involved(side, symptom)).collect();
        let candidates = involved.iter().filter_map(|key| self.by_object.get(key)).flatten().copied();
        let ranked = candidates.map(|index| (likelihood(&self.edits.list[index], symptom), std::cmp::Reverse(index)));
        let found = ranked.filter(|(likelihood, _)| *likelihood > 0).max().map(|(_, index)| index.0);
        *self.known.entry(symptom.clone()).or_insert(found)
    }

    /// The objects of one revision that bear on a symptom.
    fn involved(&self, side: usize, symptom: &Symptom) -> HashSet<ObjectKey> {
        let topology = &self.revisions[side].router.topology;
        let routes = symptom.routes.iter().flatten().map(|(route, _)| route.clone());
        let mut open: Vec<ObjectKey> = routes.chain(symptom.gateways[side].clone()).collect();
        let listeners = topology.listeners.iter().filter(|listener| {
            Some(key_of(listener.gateway)) == symptom.gateways[side]
                && symptom.port.is_none_or(|port| port == container_port(listener.socket.1))
        });
        for listener in listeners {
            open.push(key_of(listener.owner));
            open.extend(topology.policies(listener.owner, listener.spec.name()).into_iter().map(key_of));
            open.extend(topology.class(listener.gateway).map(key_of));
            // A filter chain has the settings of the routes that are not HTTP's.
            let is_on_it = |route: &&crate::analysis::routing::Route<'_>| {
                route.attachments.iter().any(|it| std::ptr::eq(&topology.listeners[it.listener], listener))
            };
            let routes = self.revisions[side].router.routes.iter().filter(|_| symptom.routes == [None, None]);
            open.extend(routes.filter(is_on_it).map(|route| key_of(route.value)));
        }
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
    let is_its_rule = |side: usize| match (&symptom.routes[side], edit.rules[side]) {
        (Some((route, rule)), Some(edited)) => {
            edit.object(side).as_ref() == Some(route) && rule.is_none_or(|it| it == edited)
        }
        _ => false,
    };
    let is_in_a_rule = edit.rules != [None, None];
    let is_routing =
        ROUTING.contains(&edit.key.as_str()) || (edit.key.is_empty() && (is_route(kind) || kind == "Gateway"));
    let nearness = match kind {
        _ if is_in_a_rule && symptom.routes != [None, None] && !is_its_rule(0) && !is_its_rule(1) => return 0,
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
        [0, 1].into_iter().any(|side| edit.object(side).as_ref() == Some(&subject.object))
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
