//! The table with which `serve` starts: each address, what answers there, and what a client has to bring.

use std::collections::HashMap;

use itertools::{Itertools, iproduct};

use super::{Destination, Destinations, Entrances};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::routing::matches::Match;
use crate::analysis::routing::topology::{ANY_HOST, Listener};
use crate::analysis::routing::{Router, names_under};
use crate::analysis::snapshot::map::Map;
use crate::analysis::snapshot::{Snapshot, cite};
use crate::model::k8s::view::BackendRef;
use crate::model::k8s::{field, reference};
use crate::model::outcome::{Access, MapEntry, Overview, Site};

/// `local_ports` has the port on the loopback that leads to each TCP listener's.
pub fn overview(
    desired: &Desired,
    router: &Router<'_>,
    entrances: &Entrances,
    destinations: &Destinations,
    local_ports: &HashMap<u16, u16>,
) -> Overview {
    let mut sites = Vec::new();
    for route in &router.routes {
        for (attachment, matched) in iproduct!(&route.attachments, &router.matches[route.matches.clone()]) {
            let listener = &router.topology.listeners[attachment.listener];
            let in_force = InForce::new(&router.topology, matched.rule, listener);
            let policies = in_force.settings.iter().filter_map(|setting| setting.feature.summary(setting)).join(", ");
            let (backends, is_own) = backends(desired, router, matched, destinations);
            for host in &attachment.hosts {
                let entrance = entrances.find(&names_under(host)[0], listener.port());
                let is_served =
                    entrance.is_some_and(|it| reference::key_of(&it.gateway) == reference::key_of(listener.gateway));
                if is_served && listener.protocol() != "UDP" && !matched.rule.has_filter("requestRedirect") {
                    let url = url(listener, host, matched, local_ports);
                    sites.push(Site { url, backends: backends.clone(), policies: policies.clone(), is_own });
                }
            }
        }
    }
    // No probe has been sent, so the map can say nothing of who gets through.
    let entries = Map::new(desired, &Probes::default(), &Snapshot::default()).entries().into_iter();
    Overview {
        sites: sites.into_iter().unique().sorted_by_key(|site| !site.is_own).collect(),
        map: entries.map(|entry| MapEntry { access: Access::NoBackend, ..entry }).collect(),
    }
}

fn url(listener: &Listener<'_>, pattern: &str, matched: &Match<'_>, local_ports: &HashMap<u16, u16>) -> String {
    let host = if pattern == ANY_HOST { &names_under(pattern)[0] } else { pattern };
    let scheme = listener.protocol().to_lowercase();
    match (scheme.as_str(), listener.port()) {
        ("tcp", port) if let Some(local) = local_ports.get(&port) => format!("tcp://127.0.0.1:{local} (port {port})"),
        ("http", 80) | ("https", 443) => format!("{scheme}://{host}{}", matched.path.text()),
        (_, port) => format!("{scheme}://{host}:{port}{}", matched.path.text()),
    }
}

/// Also says whether one of them is the user's own program.
fn backends<'a>(
    desired: &Desired,
    router: &Router<'a>,
    matched: &Match<'a>,
    destinations: &Destinations,
) -> (String, bool) {
    let program = |backend: &BackendRef<'_>| {
        let service = desired.services.get(&backend.key())?;
        let port = if service.is_backend { service.ports.first()?.port } else { field::port(&backend.value["port"])? };
        match destinations.get(&service.key(), port)? {
            Destination::Program(program) => Some(program),
            Destination::Provider(_) => None,
        }
    };
    if matched.rule.backends().next().is_none() {
        return (cite::backends(matched, &router.topology).join(", "), false);
    }
    let describe = |backend: BackendRef<'_>| match program(&backend) {
        Some(program) => format!("{} -> {program}", backend.key().name),
        None => format!("{} (a stand-in)", backend.key().name),
    };
    (
        matched.rule.backends().map(describe).join(", "),
        matched.rule.backends().any(|backend| program(&backend).is_some()),
    )
}
