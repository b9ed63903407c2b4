//! What Envoy's admin port says of its configuration.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::Proxy;
use crate::model::k8s::{Object, ObjectRef};
use crate::model::message::{Failure, Reply, Request};
use crate::runtime::cluster::escape;
use crate::runtime::traffic::Connection;

const ADMIN_PORT: u16 = 19000;
const DUMP_LIMIT: usize = 256 << 20;

/// The stamp's annotation as Envoy shows it. The controller removes the prefix `gateway.envoyproxy.io/`.
pub const STAMP: &str = "gatelab-sync";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    pub rejected: u64,
    /// Clusters and listeners that Envoy has received but does not use yet.
    pub warming: u64,
    /// Changes with every update that Envoy takes.
    pub updates: u64,
}

/// Whether one Gateway's virtual hosts carry the latest stamp.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stamped {
    /// Envoy has none of them, so it cannot show a stamp.
    Nothing,
    Stale,
    Current,
}

pub struct WarmingListener {
    pub name: String,
    pub waits_for: String,
}

/// Only these parts of the config dump are parsed, because a thousand routes make megabytes.
#[derive(Deserialize)]
struct RouteDump {
    #[serde(default)]
    configs: Vec<RouteEntry>,
}

#[derive(Deserialize)]
struct RouteEntry {
    route_config: RouteTable,
}

#[derive(Deserialize)]
struct RouteTable {
    name: String,
    #[serde(default)]
    virtual_hosts: Vec<VirtualHost>,
}

#[derive(Deserialize)]
struct VirtualHost {
    #[serde(default)]
    metadata: Value,
}

impl RouteTable {
    /// The stamp of each of the Gateway's virtual hosts, or an empty string for one that has none.
    fn stamps<'a>(&'a self, gateway: &'a ObjectRef) -> impl Iterator<Item = &'a str> {
        let sources =
            self.virtual_hosts.iter().flat_map(|host| host.metadata.items("/filter_metadata/envoy-gateway/resources"));
        let own = sources.filter(|source| source["name"] == *gateway.name && source["namespace"] == *gateway.namespace);
        own.map(|source| source["annotations"][STAMP].as_str().unwrap_or_default())
    }
}

impl Counters {
    fn parse(stats: &str) -> Self {
        let mut counters = Self::default();
        for (name, value) in stats.lines().filter_map(|line| line.rsplit_once(": ")) {
            let counter = match name.rsplit('.').next() {
                Some("update_rejected") => &mut counters.rejected,
                Some("update_time") => &mut counters.updates,
                _ => &mut counters.warming,
            };
            *counter = counter.wrapping_add(value.parse().unwrap_or_default());
        }
        counters
    }
}

/// A client of one proxy's admin port. It reuses its connection, because on kind each new one is a port-forward. Drop
/// it soon, because a proxy that is being replaced waits for its connections to close.
pub(super) struct Admin {
    pub proxy: Proxy,
    connection: Mutex<Option<Connection>>,
}

impl Admin {
    pub fn new(proxy: Proxy) -> Self {
        Self { proxy, connection: Mutex::default() }
    }

    /// Every failure is `Broken`, because a refusal on the admin port says nothing about a listener.
    pub async fn get(&self, path: &str) -> Result<String, Failure> {
        let request = Request { body_limit: DUMP_LIMIT, ..Request::get("admin", ADMIN_PORT, path) };
        let reply = self
            .send(&request)
            .await
            .map_err(|failure| Failure::Broken(format!("Envoy's admin port does not answer: {failure}")))?;
        match reply.status {
            Some(200) => Ok(reply.body),
            _ => Err(Failure::Broken(format!("Envoy is not serving: {}", reply.body.trim()))),
        }
    }

    async fn send(&self, request: &Request) -> Result<Reply, Failure> {
        let mut kept = self.connection.lock().await;
        let connection = match kept.take().filter(Connection::is_open) {
            Some(connection) => connection,
            None => Connection::open(self.proxy.dial(ADMIN_PORT).await?, request).await?,
        };
        kept.insert(connection).send(request).await
    }

    pub async fn json<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let body = self.get(path).await?;
        serde_json::from_str(&body).map_err(|error| Failure::Broken(format!("cannot read Envoy's {path}: {error}")))
    }

    pub async fn version(&self) -> Result<String, Failure> {
        let info: Value = self.json("/server_info").await?;
        Ok(info.text("/version").split('/').nth(1).unwrap_or_default().into())
    }

    pub async fn counters(&self) -> Result<Counters, Failure> {
        let filter = "(update_rejected|update_time|warming_clusters|total_listeners_warming)$";
        Ok(Counters::parse(&self.get(&format!("/stats?filter={}", escape(filter))).await?))
    }

    /// A listener that waits for several things is listed once for each.
    pub async fn warming_listeners(&self) -> Vec<WarmingListener> {
        let dump: Value = self.json("/init_dump").await.unwrap_or_default();
        let mut listeners = Vec::new();
        for entry in dump.items("/unready_targets_dumps") {
            let manager = entry.text("/name").trim_start_matches("init manager ");
            let name = manager.trim_start_matches("Listener-local-init-manager ").split(' ').next().unwrap_or_default();
            for target in entry.items("/target_names") {
                listeners.push(WarmingListener { name: name.into(), waits_for: target.text("").into() });
            }
        }
        listeners
    }

    /// The container ports on which a listener is active.
    pub async fn listening_ports(&self) -> Result<BTreeSet<u64>, Failure> {
        let listeners: Value = self.json("/listeners?format=json").await?;
        let statuses = listeners.items("/listener_statuses").iter();
        Ok(statuses.filter_map(|status| status["local_address"]["socket_address"]["port_value"].as_u64()).collect())
    }

    pub async fn stamped(&self, gateway: &ObjectRef, stamp: &str) -> Result<Stamped, Failure> {
        let dump: RouteDump = self.json("/config_dump?resource=dynamic_route_configs").await?;
        let tables = dump.configs.iter().map(|entry| &entry.route_config);
        let tables = tables.filter(|table| table.stamps(gateway).next().is_some());
        let (current, stale): (Vec<&RouteTable>, Vec<&RouteTable>) =
            tables.partition(|table| table.stamps(gateway).all(|seen| seen == stamp));
        if !stale.is_empty() && self.is_any_in_use(&stale).await? {
            return Ok(Stamped::Stale);
        }
        Ok(if current.is_empty() { Stamped::Nothing } else { Stamped::Current })
    }

    /// Whether an active listener uses one of the tables. A removed listener keeps its routes while it drains, but
    /// takes no new connection.
    async fn is_any_in_use(&self, tables: &[&RouteTable]) -> Result<bool, Failure> {
        let listeners: Value = self.json("/config_dump?resource=dynamic_listeners&mask=active_state").await?;
        let listeners = listeners.to_string();
        Ok(tables.iter().any(|table| {
            let quoted_name = Value::from(table.name.as_str());
            listeners.contains(&format!(r#""route_config_name":{quoted_name}"#))
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_summed_over_every_subscription() {
        let stats = "cluster_manager.cds.update_rejected: 1\nhttp.http-10080.rds.shop/edge/web.update_rejected: 2\n\
                     cluster_manager.warming_clusters: 1\nlistener_manager.total_listeners_warming: 4\n\
                     listener_manager.lds.update_time: 1700\n";
        assert_eq!(Counters::parse(stats), Counters { rejected: 3, warming: 5, updates: 1700 });
    }
}
