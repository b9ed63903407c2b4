//! The map of a report: every match on every host name, with its policies and backends, and who gets through.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::cite::{self, cite};
use super::{Snapshot, Status};
use crate::analysis::case::{Case, ClientCertificate, Expected};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes, SharedCase};
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::ANY_HOST;
use crate::model::finding::{Change, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::outcome::{Access, Cited, MapEntry};

/// One match of one route, on one host name of a Gateway's port.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    gateway: ObjectKey,
    port: u16,
    /// As routes write it.
    host: String,
    route: ObjectKey,
    field: String,
}

pub struct Map<'a> {
    router: Router<'a>,
    entries: IndexMap<Place, MapEntry>,
}

impl<'a> Map<'a> {
    pub fn new(desired: &'a Desired, probes: &Probes, snapshot: &Snapshot) -> Self {
        let mut map = Self { router: Router::new(desired.topology()), entries: IndexMap::new() };
        let mut sent = HashMap::<Place, Vec<&Probe>>::new();
        for probe in &probes.probes {
            if let Some(place) = map.place(&probe.case)
                && place.route == probe.rule.route
                && place.field == probe.rule.field
            {
                sent.entry(place).or_default().push(probe);
            }
        }
        let Router { topology, routes, matches, .. } = &map.router;
        for route in routes {
            for (attachment, matched) in
                route.attachments.iter().flat_map(|it| matches[route.matches.clone()].iter().map(move |own| (it, own)))
            {
                let listener = &topology.listeners[attachment.listener];
                let gateway = key_of(listener.gateway);
                let port = listener.socket.1;
                let entry = MapEntry {
                    gateway: gateway.to_string(),
                    listeners: vec![format!("{} {port}", listener.protocol())],
                    rule: cite(desired, route.value, &matched.field, matched),
                    policies: cite::policies(desired, &InForce::new(topology, matched.rule, listener)),
                    backends: cite::backends(matched, topology),
                    ..MapEntry::default()
                };
                for host in &attachment.hosts {
                    let place = Place {
                        gateway: gateway.clone(),
                        port,
                        host: host.clone(),
                        route: key_of(route.value),
                        field: matched.field.clone(),
                    };
                    let access = access(sent.get(&place).map_or(&[], Vec::as_slice), snapshot);
                    let entry = MapEntry { host: host.clone(), access, ..entry.clone() };
                    // Of two listeners on a port, only one gets a host name's requests.
                    if access != Access::Unknown || !map.entries.contains_key(&place) {
                        map.entries.insert(place, entry);
                    }
                }
            }
        }
        map
    }

    /// Where the manifests send a case.
    fn place(&self, case: &Case) -> Option<Place> {
        let decision = case.decision(&self.router)?;
        let host = self.router.virtual_host(&decision.listener.socket, &case.request.host);
        let matched = decision.matched?;
        Some(Place {
            gateway: case.gateway.clone(),
            port: case.request.port,
            host: host.map_or(ANY_HOST.into(), |(_, host)| host),
            route: key_of(matched.route),
            field: matched.field.clone(),
        })
    }

    /// Marks the matches that take the changed requests of `findings`, or took them in the earlier revision.
    pub fn mark_changes(&mut self, earlier: &Map<'_>, cases: &[SharedCase<'_>], findings: &[Finding]) {
        let mut changes = HashMap::<&str, Vec<(Option<&str>, Change)>>::new();
        for response in findings.iter().filter_map(|finding| finding.response.as_ref()) {
            for changed in &response.requests {
                changes.entry(&changed.request).or_default().push((changed.gateway.as_deref(), response.change));
            }
        }
        for shared in cases {
            let Some(changes) = changes.get(shared.to_string().as_str()) else { continue };
            let before = earlier.place(&shared.cases.before);
            let after = self.place(&shared.cases.after);
            let gateway = shared.cases.after.gateway.to_string();
            for &(_, change) in changes.iter().filter(|(own, _)| own.is_none_or(|own| own == gateway)) {
                let kept = after.as_ref().and_then(|place| Some((place.clone(), self.entries.get(place)?.clone())));
                let gone = before.as_ref().and_then(|place| self.counterpart(place, earlier.entries.get(place)?));
                for (place, entry) in kept.into_iter().chain(gone.filter(|(_, it)| it.removed || after.is_none())) {
                    let own = &mut self.entries.entry(place).or_insert(entry).changes;
                    own.push(change);
                    own.sort();
                    own.dedup();
                }
            }
        }
    }

    /// An earlier revision's entry as this map has it, or else as removed. A rule may have moved within its route.
    fn counterpart(&self, place: &Place, old: &MapEntry) -> Option<(Place, MapEntry)> {
        let is_same = |(own, entry): &(&Place, &MapEntry)| {
            own.port == place.port
                && own.host == place.host
                && own.route == place.route
                && entry.rule.text == old.rule.text
        };
        let removed = || {
            let place = Place { field: format!("{} before", place.field), ..place.clone() };
            let rule = Cited { file: None, line: None, ..old.rule.clone() };
            Some((place, MapEntry { removed: true, access: Access::Unknown, rule, ..old.clone() }))
        };
        self.entries.iter().find(is_same).map(|(place, entry)| (place.clone(), entry.clone())).or_else(removed)
    }

    /// By host name. Entries that differ only in their listener become one.
    pub fn entries(self) -> Vec<MapEntry> {
        let mut merged = IndexMap::<_, Vec<MapEntry>>::new();
        for (Place { gateway, host, route, field, .. }, entry) in self.entries {
            let alike = merged.entry((host, gateway, route, field)).or_default();
            match alike.iter_mut().find(|it| **it == MapEntry { listeners: it.listeners.clone(), ..entry.clone() }) {
                Some(same) => same.listeners.extend(entry.listeners),
                None => alike.push(entry),
            }
        }
        let mut entries: Vec<MapEntry> = merged.into_values().flatten().collect();
        entries.sort_by(|a, b| (&a.host, &a.gateway).cmp(&(&b.host, &b.gateway)));
        entries
    }
}

/// What the answers to one match's probes show, whatever its policies say.
fn access(probes: &[&Probe], snapshot: &Snapshot) -> Access {
    let reached = |probe: &&Probe| {
        let replies = &snapshot.answers.get(&probe.id)?.replies;
        let is_answered = replies.iter().any(|reply| reply.status != Status::NoProxy);
        is_answered.then(|| replies.iter().any(|reply| reply.backend.is_some()))
    };
    let Some(own) = probes.iter().find(|probe| probe.purpose.is_none()) else { return Access::Unknown };
    let is_controlled =
        own.rule.responders.iter().any(|it| it.is_access_control) || own.case.certificate != ClientCertificate::None;
    if !is_controlled {
        return reached(own).map_or(Access::Unknown, |reached| if reached { Access::Open } else { Access::NoBackend });
    }
    let denied = probes.iter().filter(|probe| matches!(probe.expected, Expected::Denied));
    denied.filter_map(reached).max().map_or(Access::Unknown, |any| if any { Access::Open } else { Access::Protected })
}
