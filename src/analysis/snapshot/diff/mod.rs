//! Compares the snapshots of two revisions, and reports each difference under the edit that caused it.

mod accounting;
mod affected;
mod align;
mod causes;
mod dependencies;
mod edit;
mod edits;
mod hidden;
mod report;
mod symptom;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Snapshot;
use super::configuration::{self, Changed, FILTER_CHAIN, MATCH, RoutePair};
use super::difference::{Comparison, Headers, Response};
use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::resource_name::{ResourceName, RuleId};
use crate::analysis::envoy_gateway::xds::{container_port, terms};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probes, SharedCase};
use crate::analysis::routing::Router;
use crate::model::finding::{Change, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::pair::{Pair, Side};
use accounting::{Accounting, Fate};
pub use affected::affected;
use causes::Causes;
use dependencies::Dependencies;
pub use edits::Edits;
pub use report::{Context, Differences, StackMove};
use symptom::Symptom;

pub struct Revision<'a> {
    desired: &'a Desired,
    snapshot: &'a Snapshot,
    router: Router<'a>,
    probes: &'a Probes,
    /// The Backends, by the Service that stands in for each.
    backends: BTreeMap<ObjectKey, ObjectKey>,
}

/// What one revision did with a request.
struct Handled<'a> {
    response: Response<'a>,
    /// Envoy's name for the route, if it logged one.
    envoy_route: Option<&'a str>,
    /// The rule that Envoy logged or, where it logged nothing, the one that gatelab predicts.
    rule: Option<RuleId>,
}

impl<'a> Revision<'a> {
    pub fn new(desired: &'a Desired, probes: &'a Probes, snapshot: &'a Snapshot) -> Self {
        let backends = super::backends_by_stand_in(desired);
        Self { router: Router::new(desired.topology()), probes, backends, desired, snapshot }
    }

    fn dependencies(&self) -> Dependencies<'_, 'a> {
        Dependencies { desired: self.desired, topology: &self.router.topology }
    }

    /// The Gateway itself or, if Gateways are merged, their class.
    fn proxy_of<'k>(&'k self, gateway: &'k ObjectKey) -> &'k ObjectKey {
        self.router.topology.listeners_of(gateway).next().map_or(gateway, |listener| &listener.socket.0)
    }

    fn handled(&self, case: &Case) -> Option<Handled<'_>> {
        let answer = self.snapshot.answers.get(&case.id())?;
        let rule = match &answer.log {
            Some(log) => log.rule(),
            None => {
                let matched = case.decision(&self.router).and_then(|decision| decision.matched);
                matched.map(|matched| RuleId { route: key_of(matched.route), index: Some(matched.rule.index) })
            }
        };
        let derived = rule.as_ref().and_then(|rule| self.probes.rules.get(&rule.prefix()));
        Some(Handled {
            response: Response { answer, rule: derived.map(AsRef::as_ref), backends: &self.backends },
            envoy_route: answer.log.as_ref().map(|log| log.route.as_str()).filter(|name| !name.is_empty()),
            rule,
        })
    }
}

/// Compares the answers, then Envoy's configuration for what they did not show, and then the edits for what neither
/// could. `earlier_faults` are those that both revisions have.
pub fn compare<'a>(
    revisions: Pair<&'a Revision<'a>>,
    cases: &'a [SharedCase<'a>],
    edits: &'a Edits<'a>,
    earlier_faults: &'a [Finding],
) -> Differences<'a> {
    let mut search = Search {
        revisions,
        edits,
        causes: Causes::new(revisions, edits),
        found: Differences::new(revisions.map(|revision| revision.desired), edits),
        answered_alike: HashMap::new(),
        rerouted: HashSet::new(),
        changed_ports: HashSet::new(),
    };
    for shared in cases {
        search.compare_answers(shared);
    }
    for gateway in revisions.before.snapshot.proxies.keys() {
        search.compare_configuration(Pair::new(gateway, edits.later(gateway)));
    }
    search.account_for_edits(earlier_faults);
    search.found
}

struct Search<'a> {
    revisions: Pair<&'a Revision<'a>>,
    edits: &'a Edits<'a>,
    causes: Causes<'a>,
    found: Differences<'a>,
    /// By Gateway, the routes of Envoy's that gave one request the same answer.
    answered_alike: HashMap<&'a ObjectKey, BTreeSet<RoutePair<'a>>>,
    /// The routes of Envoy's that were seen to gain or lose a request.
    rerouted: HashSet<(Side, &'a str)>,
    /// The proxies and container ports on which some answer has changed.
    changed_ports: HashSet<(&'a ObjectKey, u16)>,
}

impl<'a> Search<'a> {
    fn compare_answers(&mut self, shared: &'a SharedCase<'a>) {
        let revisions = self.revisions;
        let Some(handled) = Pair::from_fn(|side| revisions[side].handled(&shared.cases[side])).both() else { return };
        let case = &shared.cases.after;
        let port = container_port(case.request.port);
        let envoy_routes = handled.as_ref().map(|handled| handled.envoy_route);
        let comparison = Comparison {
            case,
            probes: &shared.probes,
            responses: handled.as_ref().map(|handled| handled.response),
            renamed: &self.edits.renamed,
            headers: Headers::All,
        };
        let Some(difference) = comparison.difference() else {
            self.answered_alike
                .entry(&case.gateway)
                .or_default()
                .extend(envoy_routes.both().map(|names| (port, names)));
            return;
        };
        let symptom = Symptom::of_answer(revisions, shared, &handled, &difference, self.edits);
        if symptom.is_rerouted {
            self.rerouted.extend(Side::BOTH.into_iter().filter_map(|side| Some((side, envoy_routes[side]?))));
        }
        self.changed_ports.extend(Side::BOTH.map(|side| (revisions[side].proxy_of(&shared.cases[side].gateway), port)));
        self.found.add_answer(self.causes.find(&symptom), symptom, shared, difference);
    }

    fn compare_configuration(&mut self, gateways: Pair<&'a ObjectKey>) {
        let revisions = self.revisions;
        let Some(configs) = Pair::from_fn(|side| revisions[side].snapshot.config_of(gateways[side])).both() else {
            return;
        };
        let is_stand_in = revisions.after.desired.manifests.get(gateways.after).is_none();
        let answered_alike = self.answered_alike.remove(gateways.after).unwrap_or_default();
        let proxy = revisions.after.proxy_of(gateways.after);
        // The requests were derived from the routes, and know nothing of a match that a patch adds or changes.
        let is_patched = self.edits.list.iter().any(|edit| edit.manifest().id.kind == "EnvoyPatchPolicy");
        for Changed { routes, port, settings } in configuration::compare(configs, &answered_alike, is_patched) {
            let has_changed_answer = port.is_some_and(|port| self.changed_ports.contains(&(proxy, port)));
            let is_rerouted = |side: Side| routes[side].is_some_and(|name| self.rerouted.contains(&(side, name)));
            let rules = routes.map(|name| Some(ResourceName::parse(name?)?.rule));
            // Another route has its requests now, and brings all of its own settings.
            let has_changed_hands = Side::BOTH.into_iter().all(is_rerouted)
                && rules.clone().both().is_some_and(|it| *self.edits.later(&it.before.route) != it.after.route);
            for setting in settings {
                let is_shown_already = match setting.path.as_str() {
                    FILTER_CHAIN => is_stand_in || has_changed_answer,
                    MATCH => Side::BOTH.into_iter().any(is_rerouted),
                    _ => has_changed_hands,
                };
                if is_shown_already {
                    continue;
                }
                let symptom = Symptom {
                    gateways: gateways.map(|gateway| Some(gateway.clone())),
                    rules: rules.clone(),
                    is_rerouted: setting.path == MATCH,
                    keys: terms::of(&setting.path).keys.into(),
                    port,
                    ..Symptom::default()
                };
                self.found.add_setting(self.causes.find(&symptom), symptom, setting);
            }
        }
    }

    fn account_for_edits(&mut self, earlier_faults: &'a [Finding]) {
        let accounting = Accounting::new(self.revisions, self.edits, earlier_faults);
        for (index, edit) in self.edits.list.iter().enumerate() {
            let is_access_control = accounting.is_access_control(edit);
            if is_access_control {
                self.found.access_control.insert(index);
            }
            let changes = self.found.changes_by(index);
            let fate = if changes.is_empty() && !self.found.has_settings_by(index) {
                accounting.fate(edit, self.causes.suspects.contains(&index))
            } else {
                // A header that changes must not hide that the same edit takes its passwords from another Secret.
                let may_hide_an_opening = is_access_control && !edit.is_whole_object() && changes == [Change::Altered];
                match accounting.hidden_part(edit) {
                    Some(reason) if may_hide_an_opening => Fate::Untested(reason),
                    _ => Fate::Shared,
                }
            };
            self.found.fates.push((index, fate));
        }
    }
}
