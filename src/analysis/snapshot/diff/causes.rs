//! Finds the edit that most likely caused a difference. It is an edit to an object that is involved in the request,
//! and to a field that has that kind of effect.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::Revision;
use super::dependencies::standing_for;
use super::edit::Edit;
use super::edits::Edits;
use super::symptom::Symptom;
use crate::analysis::envoy_gateway::resource_name::RuleId;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::probes::Subject;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::{is_listener_set, is_policy, is_route, key_of};
use crate::model::pair::{Pair, Side};

/// The keys that decide which rule takes a request.
const ROUTING: [&str; 4] = ["matches", "hostnames", "parentRefs", "listeners"];

pub struct Causes<'a> {
    revisions: Pair<&'a Revision<'a>>,
    edits: &'a Edits<'a>,
    /// Indices in the list of edits, by the key that the object has on either side.
    by_object: HashMap<ObjectKey, Vec<usize>>,
    /// The results of `find` so far.
    known: HashMap<Symptom, Option<usize>>,
    /// The edits that could have caused some symptom, whether or not they were the likeliest.
    pub suspects: HashSet<usize>,
}

impl<'a> Causes<'a> {
    pub fn new(revisions: Pair<&'a Revision<'a>>, edits: &'a Edits<'a>) -> Self {
        let mut by_object = HashMap::<ObjectKey, Vec<usize>>::new();
        for (index, edit) in edits.list.iter().enumerate().filter(|(_, edit)| !edit.is_descriptive()) {
            for key in Side::BOTH.into_iter().filter_map(|side| edit.object(side)) {
                by_object.entry(standing_for(key)).or_default().push(index);
            }
        }
        Self { revisions, edits, by_object, known: HashMap::new(), suspects: HashSet::new() }
    }

    /// The index of the likeliest edit, or `None` if no edit can have caused the symptom. The first wins a tie.
    pub fn find(&mut self, symptom: &Symptom) -> Option<usize> {
        if let Some(known) = self.known.get(symptom) {
            return *known;
        }
        let involved_in =
            |side: Side| self.revisions[side].dependencies().reached_from(self.starting_points(side, symptom));
        let involved: HashSet<ObjectKey> = Side::BOTH.into_iter().flat_map(involved_in).collect();
        let candidates = involved.iter().filter_map(|key| self.by_object.get(key)).flatten().copied();
        let ranked = candidates.map(|index| (likelihood(&self.edits.list[index], symptom), Reverse(index)));
        let possible: Vec<_> = ranked.filter(|(likelihood, _)| *likelihood > 0).collect();
        self.suspects.extend(possible.iter().map(|(_, Reverse(index))| index));
        let found = possible.into_iter().max().map(|(_, Reverse(index))| index);
        self.known.insert(symptom.clone(), found);
        found
    }

    /// The routes, Gateway, listeners and listeners' policies of one revision at which a symptom showed.
    fn starting_points(&self, side: Side, symptom: &Symptom) -> Vec<ObjectKey> {
        let router = &self.revisions[side].router;
        let topology = &router.topology;
        let routes = symptom.rules.iter().flatten().map(|rule| rule.route.clone());
        let mut keys: Vec<ObjectKey> = routes.chain(symptom.gateways[side].clone()).collect();
        // Merged Gateways share a proxy, and so compete for its ports and host names.
        let proxy = symptom.gateways[side].as_ref().map(|gateway| self.revisions[side].proxy_of(gateway));
        for (index, listener) in topology.listeners.iter().enumerate() {
            let is_on_the_port = symptom.port.is_none_or(|port| port == container_port(listener.socket.1));
            if Some(&listener.socket.0) != proxy || !is_on_the_port {
                continue;
            }
            let is_own = Some(key_of(listener.gateway)) == symptom.gateways[side];
            if !is_own && !symptom.is_rerouted && !symptom.rules.is_empty() {
                continue;
            }
            keys.extend(self.revisions[side].dependencies().of_listener(listener));
            // The settings of TCP, TLS and UDP routes are in the filter chain, where no rule is named.
            if symptom.rules.is_empty() {
                let attached = router.routes.iter().filter(|it| it.attachments.iter().any(|it| it.listener == index));
                keys.extend(attached.map(|route| key_of(route.value)));
            }
        }
        keys
    }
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
    // Of two routes that have both changed, the one that takes the request now is the one that took it away.
    if symptom.is_rerouted
        && symptom.rules.after.as_ref().is_some_and(|rule| Some(&rule.route) == edit.object(Side::After).as_ref())
    {
        score += 1;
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
    } else if kind == "ClientTrafficPolicy" && symptom.rules.is_empty() {
        // What shows at no rule is most likely the listener's.
        27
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
    ROUTING.contains(&edit.key.as_str())
        || (edit.key == "labels" && kind == "Namespace")
        || (edit.key.is_empty() && (is_route(kind) || is_listener_set(kind) || kind == "Gateway"))
}

/// Whether the edit changes a setting that a probe tests, or what that setting's policy attaches to.
fn changes_subject(edit: &Edit<'_>, subject: &Subject) -> bool {
    let is_same_object = Side::BOTH.into_iter().any(|side| edit.object(side).as_ref() == Some(&subject.object));
    is_same_object && (edit.key.is_empty() || edit.key.starts_with("target") || subject.key() == edit.key)
}
