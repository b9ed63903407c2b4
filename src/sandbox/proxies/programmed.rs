//! What a Gateway's status says that its proxies should have. This is the fallback where Envoy cannot show a stamp.

use std::time::Duration;

use serde_json::Value;

use super::ProxySync;
use super::admin::Admin;
use crate::model::error::Result;
use crate::model::k8s::condition::{Scope, conditions};
use crate::model::k8s::{GATEWAY_GROUP, Object, ObjectRef};
use crate::runtime::cluster::ApiError;

pub(super) struct Programmed {
    /// The ports of the programmed listeners that have a route, except UDP ones.
    ports: Vec<u16>,
    has_virtual_hosts: bool,
    pub has_listeners: bool,
}

impl Programmed {
    /// Whether proxies that show no virtual host have all that they should.
    pub async fn is_met_by(&self, proxies: &[Admin]) -> bool {
        for admin in proxies {
            let Ok(listening) = admin.listening_ports().await else { return false };
            if !self.ports.iter().all(|port| listening.contains(&admin.proxy.container_port(*port).into())) {
                return false;
            }
        }
        !self.has_virtual_hosts
    }
}

impl ProxySync {
    /// Waits for the controller to catch up, and then reads the Gateway's status.
    pub(super) async fn read_programmed(&self, gateway: &Value, limit: Duration) -> Result<Programmed> {
        self.wait_for_controller(limit).await?;
        let gateway = self.cluster.get(&ObjectRef::of(gateway)).await?.unwrap_or_default();
        let listeners = programmed_listeners(&gateway);
        let mut ports = Vec::new();
        let mut serves_http = false;
        for listener in &listeners {
            if !has_attached_routes(&gateway, listener) {
                continue;
            }
            serves_http |= listener.text("/protocol").starts_with("HTTP");
            if listener["protocol"] != "UDP"
                && let Some(port) = listener["port"].as_u64().and_then(|port| u16::try_from(port).ok())
            {
                ports.push(port);
            }
        }
        let has_virtual_hosts = serves_http && self.has_accepted_route(&gateway).await?;
        Ok(Programmed { ports, has_virtual_hosts, has_listeners: !listeners.is_empty() })
    }

    /// Reads the routes themselves, because `attachedRoutes` also counts those that the controller did not accept.
    async fn has_accepted_route(&self, gateway: &Value) -> Result<bool> {
        for kind in ["HTTPRoute", "GRPCRoute"] {
            let routes = match self.cluster.list(GATEWAY_GROUP, kind, "", "").await {
                Err(ApiError::NotServed { .. }) => continue,
                other => other?,
            };
            if routes.iter().any(|route| is_accepted_by(route, gateway)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn programmed_listeners(gateway: &Value) -> Vec<&Value> {
    let conditions = conditions(gateway);
    let is_programmed = |listener: &&Value| {
        let scope = Scope::Listener(listener.text("/name").into());
        conditions.iter().any(|condition| condition.scope == scope && condition.holds("Programmed"))
    };
    gateway.items("/spec/listeners").iter().filter(is_programmed).collect()
}

fn has_attached_routes(gateway: &Value, listener: &Value) -> bool {
    let mut statuses = gateway.items("/status/listeners").iter();
    statuses.any(|status| status["name"] == listener["name"] && status["attachedRoutes"].as_u64() > Some(0))
}

fn is_accepted_by(route: &Value, gateway: &Value) -> bool {
    conditions(route).iter().any(|condition| {
        let Scope::Parent { namespace, name, .. } = &condition.scope else { return false };
        condition.holds("Accepted") && namespace == gateway.namespace() && name == gateway.name()
    })
}
