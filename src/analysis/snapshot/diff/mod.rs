//! Compares the snapshots of two revisions, and reports each difference under the edit that caused it.
//!
//! In a pair, such as `[Revision; 2]`, the earlier revision comes first.

mod answers;
mod causes;
mod edits;
mod faults;
mod hidden;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Snapshot;
use super::configuration::{self, Changed, source_of};
use crate::analysis::envoy_gateway::policies::{oidc, rate_limit};
use crate::analysis::envoy_gateway::xds::{container_port, terms};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probes, SharedCase};
use crate::analysis::routing::Router;
use crate::model::finding::{Change, Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey};
use answers::{Difference, Side};
use causes::{Causes, Symptom};
pub use edits::Edits;
pub use faults::take_earlier;
use hidden::Hidden;
pub use report::{Context, Differences, StackMove};

pub struct Revision<'a> {
    desired: &'a Desired,
    snapshot: &'a Snapshot,
    router: Router<'a>,
    probes: &'a Probes,
    /// The Backends, by the Service that stands in for each.
    backends: BTreeMap<ObjectKey, ObjectKey>,
}

impl<'a> Revision<'a> {
    pub fn new(desired: &'a Desired, probes: &'a Probes, snapshot: &'a Snapshot) -> Self {
        let backends = desired.services.iter().filter(|(_, service)| service.is_backend);
        Self {
            router: Router::new(desired.topology()),
            probes,
            backends: backends.map(|(key, service)| (service.key(), key.clone())).collect(),
            desired,
            snapshot,
        }
    }
}

/// What one revision did with a case.
struct Taken<'a> {
    side: Side<'a>,
    /// Envoy's name for the route, if it logged one.
    envoy_route: Option<&'a str>,
    /// The route and its rule, as Envoy says or else as predicted.
    route: Option<(ObjectKey, Option<usize>)>,
}

impl Revision<'_> {
    fn taken(&self, shared: &SharedCase<'_>, side: usize) -> Option<Taken<'_>> {
        let case = &shared.cases[side];
        let answer = self.snapshot.answers.get(&case.id())?;
        let envoy_route = answer.log.as_ref().map(|log| log.route.as_str()).filter(|name| !name.is_empty());
        let route = match &answer.log {
            Some(log) => source_of(&log.route),
            None => {
                case.decision(&self.router).and_then(|it| it.matched).map(|it| (key_of(it.route), Some(it.rule.index)))
            }
        };
        let prefix = route.as_ref().map(|(key, rule)| {
            format!("{}/{}/{}/rule/{}/", key.kind.to_lowercase(), key.namespace, key.name, rule.unwrap_or_default())
        });
        let rule = prefix.and_then(|prefix| self.probes.rules.get(&prefix).map(|rule| &**rule));
        Some(Taken { side: Side { answer, rule, backends: &self.backends }, envoy_route, route })
    }

    /// The matches of a rule, by which it is known again in another route or place.
    fn matches_of(&self, (route, rule): &(ObjectKey, Option<usize>)) -> Option<&serde_json::Value> {
        Some(&self.desired.objects.get(route)?.value["spec"]["rules"][rule.unwrap_or_default()]["matches"])
    }
}

fn symptom(
    revisions: [&Revision<'_>; 2],
    shared: &SharedCase<'_>,
    taken: &[Taken<'_>; 2],
    difference: &Difference,
    edits: &Edits<'_>,
) -> Symptom {
    let routes = [0, 1].map(|side| taken[side].route.clone());
    let is_same_rule = match &routes {
        [Some(before), Some(after)] => {
            let is_same_match = revisions[0].matches_of(before) == revisions[1].matches_of(after);
            let mut rules =
                revisions[1].desired.objects.get(&after.0).into_iter().flat_map(|it| it.value.items("/spec/rules"));
            let is_elsewhere = rules.any(|rule| Some(&rule["matches"]) == revisions[0].matches_of(before));
            edits.later(&before.0) == &after.0 && (is_same_match || (before.1 == after.1 && !is_elsewhere))
        }
        _ => false,
    };
    let is_access =
        |answer: &String| ["401", "403", "Unauthenticated", "PermissionDenied"].iter().any(|it| answer.starts_with(it));
    let has_login = taken
        .iter()
        .any(|it| it.side.answer.log.as_ref().is_some_and(|log| log.details.contains(oidc::RESPONSE_DETAIL)));
    let has_status = |status: &str| difference.answers.iter().any(|answer| answer.starts_with(status));
    let keys: &[&str] = match difference.change {
        Change::Rerouted => &["backendRefs", "loadBalancer"],
        _ if has_status("429") => rate_limit::TERM.keys,
        _ if has_status("504") => &["timeouts", "timeout"],
        _ if has_status("500") => &["backendRefs", "from", "to"],
        _ if difference.details.iter().any(|detail| detail.contains("access-control-")) => &["cors"],
        _ => &["filters", "headers", "lua", "directResponse", "responseOverride"],
    };
    Symptom {
        gateways: [0, 1].map(|side| Some(shared.cases[side].gateway.clone())),
        port: Some(container_port(shared.cases[1].request.port)),
        is_rerouted: !is_same_rule && routes != [None, None],
        is_about_access: has_login || difference.answers.iter().any(is_access),
        subjects: shared
            .probes
            .iter()
            .filter(|probe| probe.purpose.is_some())
            .flat_map(|probe| probe.subjects.clone())
            .collect(),
        keys: keys.into(),
        routes,
    }
}

/// Compares the answers, then Envoy's configuration for what they did not show, and then the edits for what neither
/// could. `earlier_faults` are those that both revisions have.
pub fn compare<'a>(
    revisions: [&'a Revision<'a>; 2],
    cases: &'a [SharedCase<'a>],
    edits: &'a Edits<'a>,
    earlier_faults: &[Finding],
) -> Differences<'a> {
    let (mut causes, mut found) =
        (Causes::new(revisions, edits), Differences::new(revisions.map(|it| it.desired), edits));
    let mut paired = HashMap::<&ObjectKey, BTreeSet<(u16, [&str; 2])>>::new();
    let (mut rerouted, mut ports) = (HashSet::new(), HashSet::new());
    for shared in cases {
        let [Some(before), Some(after)] = [0, 1].map(|side| revisions[side].taken(shared, side)) else { continue };
        let (case, taken) = (&shared.cases[1], [before, after]);
        let port = container_port(case.request.port);
        match answers::compare(case, &shared.probes, [taken[0].side, taken[1].side], edits) {
            Some(difference) => {
                let symptom = symptom(revisions, shared, &taken, &difference, edits);
                rerouted.extend(
                    [0, 1]
                        .into_iter()
                        .filter(|_| symptom.is_rerouted)
                        .filter_map(|side| Some((side, taken[side].envoy_route?))),
                );
                ports.insert((&case.gateway, port));
                found.add_answer(causes.find(&symptom), symptom, shared, difference);
            }
            None => paired
                .entry(&case.gateway)
                .or_default()
                .extend(taken[0].envoy_route.zip(taken[1].envoy_route).map(|names| (port, names.into()))),
        }
    }

    for (earlier, proxy) in &revisions[0].snapshot.proxies {
        let gateway = edits.later(earlier);
        let later = revisions[1].snapshot.proxies.get(gateway).and_then(|proxy| proxy.config.as_deref());
        let Some(configs) = proxy.config.as_deref().zip(later) else { continue };
        let is_stand_in = revisions[1].desired.manifests.get(gateway).is_none();
        for Changed { routes, port, settings } in
            configuration::compare(configs.into(), &paired.remove(gateway).unwrap_or_default())
        {
            for setting in settings {
                let is_shown = match setting.path.as_str() {
                    "filter_chain" => is_stand_in || port.is_some_and(|port| ports.contains(&(gateway, port))),
                    "match" => {
                        [0, 1].into_iter().any(|side| routes[side].is_some_and(|name| rerouted.contains(&(side, name))))
                    }
                    _ => false,
                };
                let symptom = Symptom {
                    gateways: [Some(earlier.clone()), Some(gateway.clone())],
                    routes: routes.map(|name| name.and_then(source_of)),
                    is_rerouted: setting.path == "match",
                    keys: terms::of(&setting.path).keys.into(),
                    port,
                    ..Symptom::default()
                };
                if !is_shown {
                    found.add_setting(causes.find(&symptom), symptom, setting);
                }
            }
        }
    }

    let hidden = Hidden::new(revisions.map(|it| it.desired), edits);
    for (index, edit) in edits.list.iter().enumerate() {
        let object = Some((&edit.manifest().id).into());
        let fault = earlier_faults.iter().filter(|fault| fault.is_error()).find(|fault| {
            let is_final = matches!(fault.code, Code::NotAccepted | Code::ObjectRejected | Code::KindIgnored);
            matches!(fault.code, Code::ConfigRejected | Code::ConfigStalled) || (is_final && fault.object == object)
        });
        let by_fault = fault.filter(|_| !hidden.is_renaming(edit));
        let by_fault = by_fault.map(|fault| format!("{} keeps it from taking effect, before and after", fault.code));
        hidden.reason(edit).or(by_fault).into_iter().for_each(|reason| found.add_hidden(index, reason));
    }
    found
}
