//! The map of a report: every match on every host name, with its policies and backends, and who gets through.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::iproduct;

use super::cite::{self, cite};
use super::{Snapshot, Status};
use crate::analysis::case::{Case, ClientCertificate, Expected};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes, SharedCase};
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::Match;
use crate::analysis::routing::topology::{ANY_HOST, Listener, Topology};
use crate::model::finding::{Change, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::outcome::{Access, Cited, MapEntry};
use crate::model::pair::Pair;

/// One match of one route, on one host name of a Gateway's port.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Place {
    gateway: ObjectKey,
    port: u16,
    /// The host name as a route writes it, which may be a wildcard.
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
        let sent = map.probes_by_place(probes);
        let Router { topology, routes, matches, .. } = &map.router;
        for route in routes {
            for (attachment, matched) in iproduct!(&route.attachments, &matches[route.matches.clone()]) {
                let listener = &topology.listeners[attachment.listener];
                let template = entry_without_host(desired, topology, listener, matched);
                for host in &attachment.hosts {
                    let place = Place {
                        gateway: key_of(listener.gateway),
                        port: listener.socket.1,
                        host: host.clone(),
                        route: key_of(route.value),
                        field: matched.field.clone(),
                    };
                    let access = access(sent.get(&place).map_or(&[], Vec::as_slice), snapshot);
                    // Of two listeners on a port, only one gets a host name's requests.
                    if access != Access::Unknown || !map.entries.contains_key(&place) {
                        map.entries.insert(place, MapEntry { host: host.clone(), access, ..template.clone() });
                    }
                }
            }
        }
        map
    }

    /// Leaves out the probes that another match takes than the one that they were made for.
    fn probes_by_place<'p>(&self, probes: &'p Probes) -> HashMap<Place, Vec<&'p Probe>> {
        let mut by_place = HashMap::<Place, Vec<&Probe>>::new();
        for probe in &probes.probes {
            if let Some(place) = self.place(&probe.case)
                && place.route == probe.rule.route
                && place.field == probe.rule.field
            {
                by_place.entry(place).or_default().push(probe);
            }
        }
        by_place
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
            for &(changed_gateway, change) in changes {
                if changed_gateway.is_none_or(|changed| changed == gateway) {
                    self.mark_request(earlier, Pair::new(before.as_ref(), after.as_ref()), change);
                }
            }
        }
    }

    /// Marks the match that takes a request now. The match that took it before is marked too, if it was removed or if
    /// no match takes the request now.
    fn mark_request(&mut self, earlier: &Map<'_>, places: Pair<Option<&Place>>, change: Change) {
        if let Some(place) = places.after
            && let Some(entry) = self.entries.get_mut(place)
        {
            add_change(entry, change);
        }
        if let Some(place) = places.before
            && let Some(old) = earlier.entries.get(place)
        {
            let (place, entry) = self.counterpart(place, old);
            if entry.removed || places.after.is_none() {
                add_change(self.entries.entry(place).or_insert(entry), change);
            }
        }
    }

    /// This map's entry for an entry of the earlier revision, or else a copy of that one which is marked as removed.
    /// Entries are compared by their text, since a rule may have moved within its route.
    fn counterpart(&self, old_place: &Place, old: &MapEntry) -> (Place, MapEntry) {
        for (place, entry) in &self.entries {
            if place.port == old_place.port
                && place.host == old_place.host
                && place.route == old_place.route
                && entry.rule.text == old.rule.text
            {
                return (place.clone(), entry.clone());
            }
        }
        // Another match may have the old one's field now.
        let place = Place { field: format!("{} before", old_place.field), ..old_place.clone() };
        let rule = Cited { file: None, line: None, ..old.rule.clone() };
        (place, MapEntry { removed: true, access: Access::Unknown, rule, ..old.clone() })
    }

    /// The entries, sorted by host name. Those that differ only in their listener are merged.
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

fn entry_without_host<'a>(
    desired: &Desired,
    topology: &Topology<'a>,
    listener: &Listener<'a>,
    matched: &Match<'a>,
) -> MapEntry {
    MapEntry {
        gateway: key_of(listener.gateway).to_string(),
        listeners: vec![format!("{} {}", listener.protocol(), listener.socket.1)],
        rule: cite(desired, matched.route, &matched.field, matched),
        policies: cite::policies(desired, &InForce::new(topology, matched.rule, listener)),
        backends: cite::backends(matched, topology),
        ..MapEntry::default()
    }
}

fn add_change(entry: &mut MapEntry, change: Change) {
    entry.changes.push(change);
    entry.changes.sort();
    entry.changes.dedup();
}

/// Who gets through to a match's backends, judged by the answers to its probes and not by what its policies say.
fn access(probes: &[&Probe], snapshot: &Snapshot) -> Access {
    let Some(own) = probes.iter().find(|probe| probe.purpose.is_none()) else { return Access::Unknown };
    let has_access_control =
        own.rule.responders.iter().any(|it| it.is_access_control) || own.case.certificate != ClientCertificate::None;
    if !has_access_control {
        return match reached_a_backend(own, snapshot) {
            Some(true) => Access::Open,
            Some(false) => Access::NoBackend,
            None => Access::Unknown,
        };
    }
    let should_be_denied = probes.iter().filter(|probe| matches!(probe.expected, Expected::Denied));
    let got_through: Vec<bool> = should_be_denied.filter_map(|probe| reached_a_backend(probe, snapshot)).collect();
    if got_through.is_empty() {
        Access::Unknown
    } else if got_through.contains(&true) {
        Access::Open
    } else {
        Access::Protected
    }
}

/// `None` if the probe was not sent, or if there was no proxy to send it to.
fn reached_a_backend(probe: &Probe, snapshot: &Snapshot) -> Option<bool> {
    let replies = &snapshot.answers.get(&probe.id)?.replies;
    if replies.iter().all(|reply| reply.status == Status::NoProxy) {
        return None;
    }
    Some(replies.iter().any(|reply| reply.backend.is_some()))
}
