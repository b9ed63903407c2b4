//! Finds the edit that most likely caused a difference. It is an edit to an object that is involved in the request,
//! and to a field that has that kind of effect.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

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
    /// Indices in the list of edits, by the key that the object has on either side.
    by_object: HashMap<ObjectKey, Vec<usize>>,
    /// The results of `find` so far.
    known: HashMap<Symptom, Option<usize>>,
}

impl<'a> Causes<'a> {
    pub fn new(revisions: Pair<&'a Revision<'a>>, edits: &'a Edits<'a>) -> Self {
        let mut by_object = HashMap::<ObjectKey, Vec<usize>>::new();
        for (index, edit) in edits.list.iter().enumerate() {
            for key in Side::BOTH.into_iter().filter_map(|side| edit.object(side)) {
                // A ReferenceGrant affects every reference into its namespace.
                let key = if key.kind == "ReferenceGrant" { grants_in(&key.namespace) } else { key };
                by_object.entry(key).or_default().push(index);
            }
        }
        Self { revisions, edits, by_object, known: HashMap::new() }
    }

    /// The index of the likeliest edit, or `None` if no edit can have caused the symptom. The first wins a tie.
    pub fn find(&mut self, symptom: &Symptom) -> Option<usize> {
        if let Some(known) = self.known.get(symptom) {
            return *known;
        }
        let involved: HashSet<ObjectKey> =
            Side::BOTH.into_iter().flat_map(|side| self.involved(side, symptom)).collect();
        let candidates = involved.iter().filter_map(|key| self.by_object.get(key)).flatten().copied();
        let ranked = candidates.map(|index| (likelihood(&self.edits.list[index], symptom), Reverse(index)));
        let found = ranked.filter(|(likelihood, _)| *likelihood > 0).max().map(|(_, Reverse(index))| index);
        self.known.insert(symptom.clone(), found);
        found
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
        let mut to_visit = self.starting_points(side, symptom);
        let mut found = HashSet::new();
        while let Some(key) = to_visit.pop() {
            if found.insert(key.clone()) {
                found.insert(reference::key("", "Namespace", "", &key.namespace));
                found.insert(grants_in(&key.namespace));
                to_visit.extend(self.dependencies(side, &key));
            }
        }
        found
    }

    /// The policies that attach to an object or to one of its sections, and the objects that it uses.
    fn dependencies(&self, side: Side, key: &ObjectKey) -> Vec<ObjectKey> {
        let revision = self.revisions[side];
        let topology = &revision.router.topology;
        // A policy can target an object that is not among the manifests.
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        let placeholder = json!({"apiVersion": "v1", "kind": key.kind, "metadata": metadata});
        let written = revision.desired.manifests.get(key).map(|manifest| &manifest.value);
        let object: &Value = written.or(topology.get(key)).unwrap_or(&placeholder);

        let mut keys = Vec::new();
        let sections = field::texts(object, "spec.rules[].name").chain(field::texts(object, "spec.ports[].name"));
        for section in sections.chain([""]) {
            keys.extend(topology.policies(object, section).into_iter().map(key_of));
        }
        for reference in references(object) {
            if !matches!(reference.role, Role::Parent | Role::Target) {
                keys.push(reference.to);
            }
        }
        keys
    }
}

/// One key that stands for all the ReferenceGrants of a namespace.
fn grants_in(namespace: &str) -> ObjectKey {
    reference::key("", "ReferenceGrant", namespace, "")
}

/// A score that is higher for a likelier cause, and zero for an edit that cannot have caused the symptom.
fn likelihood(edit: &Edit<'_>, symptom: &Symptom) -> usize {
    if is_in_another_rule(edit, symptom) {
        return 0;
    }
    // An object's name or position matters only where the oldest or the first of several matches wins.
    if edit.key == Edit::MOVED || ["name", "apiVersion"].contains(&edit.key.as_str()) {
        return usize::from(symptom.is_rerouted);
    }
    let mut score = base_score(edit, symptom);
    if symptom.is_rerouted && affects_routing(edit) {
        score += 200;
    }
    if symptom.is_about_access && edit.manifest().id.kind == "SecurityPolicy" {
        score += 100;
    }
    if symptom.subjects.iter().any(|subject| changes_subject(edit, subject)) {
        score += 80;
    }
    if symptom.keys.iter().any(|key| edit.touches(key)) {
        score += 70;
    }
    score
}

/// Ranks edits by how close they are to the rule. It decides between edits that fit the symptom equally well.
fn base_score(edit: &Edit<'_>, symptom: &Symptom) -> usize {
    let kind = edit.manifest().id.kind.as_str();
    // The same rule still takes the request, so an edit to its matches is an unlikely cause.
    if affects_routing(edit) && kind != "Gateway" && !symptom.is_rerouted && edit.key != "labels" {
        3
    } else if edit.is_in_a_rule() {
        30
    } else if is_policy(kind) && edit.key.starts_with("target") {
        20
    } else if is_policy(kind) || is_route(kind) {
        25
    } else if matches!(kind, "Service" | "Secret" | "Namespace") && edit.is_whole_object() {
        2
    } else {
        15
    }
}

/// Whether the edit is inside a rule, and the symptom showed only at other rules.
fn is_in_another_rule(edit: &Edit<'_>, symptom: &Symptom) -> bool {
    let is_same_rule = |side: Side| match (&symptom.rules[side], edit.rules[side]) {
        (Some(RuleId { route, index }), Some(edited)) => {
            edit.object(side).as_ref() == Some(route) && index.is_none_or(|index| index == edited)
        }
        _ => false,
    };
    edit.is_in_a_rule() && !symptom.rules.is_empty() && !Side::BOTH.into_iter().any(is_same_rule)
}

/// Whether the edit can change which rule takes a request.
fn affects_routing(edit: &Edit<'_>) -> bool {
    let kind = edit.manifest().id.kind.as_str();
    ROUTING.contains(&edit.key.as_str()) || (edit.key.is_empty() && (is_route(kind) || kind == "Gateway"))
}

/// Whether the edit changes a setting that a probe tests, or what that setting's policy attaches to.
fn changes_subject(edit: &Edit<'_>, subject: &Subject) -> bool {
    let is_same_object = Side::BOTH.into_iter().any(|side| edit.object(side).as_ref() == Some(&subject.object));
    is_same_object && (edit.key.is_empty() || edit.key.starts_with("target") || subject.field.contains(&edit.key))
}
