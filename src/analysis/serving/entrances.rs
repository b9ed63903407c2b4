//! The host names and ports that `serve` takes requests for, and how it has to connect to Envoy for each.

use std::collections::BTreeSet;
use std::net::IpAddr;

use indexmap::IndexMap;
use serde_json::Value;

use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::caller::{AddressSource, LOOPBACK, takes_proxy_protocol};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::{ANY_HOST, Listener, covers, patterns_of};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Gateway;
use crate::model::k8s::{Object, field};
use crate::model::message::{Exchange, Request};

/// The names by which a client reaches the routes that name no host.
const FOR_ANY_HOST: &str = "*.gatelab.test";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Http,
    Https,
    /// A TLS or a TCP listener, whose bytes `serve` passes on unread.
    Tls,
    Tcp,
}

/// One host name on one port of a Gateway.
pub struct Entrance {
    pub gateway: Value,
    pub transport: Transport,
    pub offers_http2: bool,
    pub wants_client_certificate: bool,
    /// The headers that state the client's address, as a load balancer in front would add them.
    pub headers: Vec<(String, String)>,
    /// The address in the PROXY protocol header, if the listener takes one.
    pub proxy_protocol: Option<IpAddr>,
}

#[derive(Default)]
pub struct Entrances {
    by_host_and_port: IndexMap<(String, u16), Entrance>,
    /// What a user should know, such as that two Gateways have one host.
    pub warnings: BTreeSet<String>,
}

impl Entrance {
    fn new(listener: &Listener<'_>, in_force: &InForce<'_>, client: Option<IpAddr>) -> Self {
        let transport = match listener.protocol() {
            "HTTP" => Transport::Http,
            "HTTPS" => Transport::Https,
            "TLS" => Transport::Tls,
            _ => Transport::Tcp,
        };
        let tls = in_force.get("ClientTrafficPolicy", "tls");
        let plain = Case::new(key_of(listener.gateway), Request::new(Exchange::Tcp, "", listener.port()));
        let stated = client.map_or(plain.clone(), |address| AddressSource::of(in_force).apply(plain, address));
        Self {
            gateway: listener.gateway.clone(),
            transport,
            offers_http2: tls["alpnProtocols"].as_array().is_none_or(|listed| listed.contains(&"h2".into())),
            wants_client_certificate: field::has(tls, "clientValidation")
                || !Gateway(listener.gateway).client_validation(listener.port()).is_null(),
            headers: stated.request.headers,
            proxy_protocol: takes_proxy_protocol(in_force).then(|| client.unwrap_or(LOOPBACK)),
        }
    }
}

impl Entrances {
    /// Where several Gateways have one host and port, the `preferred` one takes it, or else the first. `client` is the
    /// address that requests should seem to come from.
    pub fn new(router: &Router<'_>, preferred: Option<&str>, client: Option<IpAddr>) -> Self {
        let topology = &router.topology;
        let is_preferred = |gateway: &Value| {
            preferred.is_some_and(|name| {
                name == gateway.name() || name == format!("{}/{}", gateway.namespace(), gateway.name())
            })
        };
        let mut places = Vec::new();
        for route in &router.routes {
            let Some(matched) = router.matches[route.matches.clone()].first() else { continue };
            for attachment in &route.attachments {
                let listener = &topology.listeners[attachment.listener];
                places.extend(attachment.hosts.iter().map(|host| (listener, host, matched.rule)));
            }
        }
        places.retain(|(listener, ..)| listener.protocol() != "UDP");
        places.sort_by_key(|(listener, ..)| !is_preferred(listener.gateway));

        let mut entrances = Self::default();
        for (listener, host, rule) in places {
            let port = listener.port();
            let entrance = entrances.by_host_and_port.entry((host.clone(), port));
            let entrance =
                entrance.or_insert_with(|| Entrance::new(listener, &InForce::new(topology, rule, listener), client));
            let [own, other] = [&entrance.gateway, listener.gateway].map(key_of);
            if own != other && !is_preferred(&entrance.gateway) {
                let host = if host == ANY_HOST { "any host" } else { host };
                let warning =
                    format!("{own} serves {host} on port {port}; --gateway {} has {other} serve it", other.name);
                entrances.warnings.insert(warning);
            }
        }
        entrances
    }

    /// The host names and wildcards that the manifests have. A route that names no host does not add every name.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.by_host_and_port.keys().map(|(host, _)| if host == ANY_HOST { FOR_ANY_HOST } else { host })
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.hosts().any(|pattern| covers(pattern, host))
    }

    pub fn find(&self, host: &str, port: u16) -> Option<&Entrance> {
        let (pattern, entrance) = patterns_of(host)
            .find_map(|pattern| Some((pattern.clone(), self.by_host_and_port.get(&(pattern, port))?)))?;
        (pattern != ANY_HOST || self.has_host(host)).then_some(entrance)
    }

    pub fn tcp_ports(&self) -> impl Iterator<Item = u16> {
        let all = self.by_host_and_port.iter().filter(|(_, entrance)| entrance.transport == Transport::Tcp);
        all.map(|((_, port), _)| *port)
    }
}
