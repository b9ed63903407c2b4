//! Picks the Gateway for a request by its hostname, in a scenario that tests the user's own manifests.

use serde_json::Value;

use super::scope::Written;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::topology::patterns_of;
use crate::model::k8s::Object;

/// The hostnames that the manifests' Gateways serve.
#[derive(Default)]
pub struct Hosts<'a> {
    of_routes: Vec<ServedHost<'a>>,
    of_listeners: Vec<ServedHost<'a>>,
}

struct ServedHost<'a> {
    gateway: &'a Value,
    port: u16,
    hostname: String,
}

impl<'a> Hosts<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        let topology = desired.topology();
        let mut hosts = Self::default();
        for attachment in topology.routes.iter().flat_map(|route| topology.attachments(route)) {
            let listener = &topology.listeners[attachment.listener];
            for hostname in attachment.hosts {
                hosts.of_routes.push(ServedHost { gateway: listener.gateway, port: listener.socket.1, hostname });
            }
        }
        for listener in &topology.listeners {
            let hostname = listener.hostname().to_owned();
            hosts.of_listeners.push(ServedHost { gateway: listener.gateway, port: listener.socket.1, hostname });
        }
        hosts
    }

    /// Keeps the Gateways with the most specific match for the request's hostname, or all of them if none matches.
    /// A route's hostname takes precedence over a listener's.
    pub fn narrow(&self, gateways: &mut Vec<&Value>, step: &Written, port: u16, host: &str) {
        let header = step.keys.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let host = header.map_or(host, |(_, value)| value.0.split(':').next().unwrap_or_default()).to_lowercase();
        for served in [&self.of_routes, &self.of_listeners] {
            for pattern in patterns_of(&host) {
                let serves = |gateway: &&Value| served.iter().any(|served| served.is(gateway, port, &pattern));
                if gateways.iter().any(serves) {
                    gateways.retain(serves);
                    return;
                }
            }
        }
    }
}

impl ServedHost<'_> {
    fn is(&self, gateway: &Value, port: u16, hostname: &str) -> bool {
        self.port == port
            && self.hostname == hostname
            && self.gateway.namespace() == gateway.namespace()
            && self.gateway.name() == gateway.name()
    }
}
