//! One running Envoy, and sending probes to its listeners.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::admin::Admin;
use crate::analysis::envoy_gateway::xds;
use crate::model::k8s::{Object, selects};
use crate::model::message::{Exchange, Failure, Reply, Request};
use crate::runtime::cluster::escape;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::watch::Mirror;
use crate::runtime::provider::{PodRef, Provider};
use crate::runtime::stream::Stream;
use crate::runtime::traffic::Connection;

/// The controller writes the Service and sends the listener separately, so either may come first.
const SERVICE_LAG: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Proxy {
    pub pod: PodRef,
    /// The listeners that gatelab has moved: from the port that a request names to the port that is really used.
    pub moved_ports: BTreeMap<u16, u16>,
    pub(super) labels: Value,
    pub(super) provider: Arc<dyn Provider>,
    pub(super) services: Arc<Mirror>,
}

impl Proxy {
    pub fn service(&self) -> Option<Value> {
        let own = |service: &Value| {
            service.namespace() == self.pod.namespace && selects(&service["spec"]["selector"], &self.labels)
        };
        self.services.find(own).first().map(|service| Value::clone(service))
    }

    fn listener_port(&self, port: u16) -> u16 {
        self.moved_ports.get(&port).copied().unwrap_or(port)
    }

    /// The container port behind a listener's port, if the Service exposes that listener.
    fn exposed(&self, port: u16, transport: &str) -> Option<u16> {
        let service = self.service()?;
        let port = self.listener_port(port);
        let entry = service
            .items("/spec/ports")
            .iter()
            .find(|entry| entry["port"] == port && entry["protocol"] == transport)?;
        u16::try_from(entry["targetPort"].as_u64()?).ok()
    }

    pub(super) fn container_port(&self, port: u16) -> u16 {
        self.target_port(port, "TCP")
    }

    fn target_port(&self, port: u16, transport: &str) -> u16 {
        self.exposed(port, transport).unwrap_or(xds::container_port(self.listener_port(port)))
    }

    /// A stream to a listener's port.
    pub async fn connect(&self, port: u16) -> Result<Stream, Failure> {
        self.dial(self.container_port(port)).await
    }

    pub(super) async fn dial(&self, container_port: u16) -> Result<Stream, Failure> {
        let dial = tokio::time::timeout(Duration::from_secs(10), self.provider.connect(&self.pod, container_port));
        Ok(dial.await.map_err(|_| Failure::TimedOut)??)
    }

    pub async fn open(&self, request: &Request) -> Result<Connection, Failure> {
        let stream = match request.exchange {
            Exchange::Udp => self.provider.connect_udp(&self.pod, self.target_port(request.port, "UDP")).await?,
            _ => self.connect(request.port).await?,
        };
        Connection::open(stream, request).await
    }

    pub async fn configuration(&self) -> Result<Value, Failure> {
        Admin::new(self.clone()).json("/config_dump").await
    }

    /// How many requests Envoy has counted against a rate limit.
    pub async fn rate_limited(&self) -> Result<u64, Failure> {
        let filter = escape(r"rate_?limit\.(enabled|ok|over_limit)$");
        let stats = Admin::new(self.clone()).get(&format!("/stats?filter={filter}")).await?;
        Ok(stats.lines().filter_map(|line| line.rsplit_once(": ")?.1.parse::<u64>().ok()).sum())
    }

    /// Checks that an answer is what a real client would get. A refusal counts only if Envoy still answers on its admin
    /// port, and a reply only if the proxy's Service exposes the port.
    pub async fn confirm(&self, request: &Request, answer: Result<Reply, Failure>) -> Result<Reply, Failure> {
        match &answer {
            Err(Failure::Refused(_)) => {
                Admin::new(self.clone()).get("/ready").await?;
            }
            Err(_) => {}
            Ok(_) => self.wait_for_service_port(request).await?,
        }
        answer
    }

    async fn wait_for_service_port(&self, request: &Request) -> Result<(), Failure> {
        let transport = if request.exchange == Exchange::Udp { "UDP" } else { "TCP" };
        let deadline = Deadline::new(SERVICE_LAG);
        while self.exposed(request.port, transport).is_none() {
            if !deadline.again().await {
                return Err(Failure::Broken(format!("the proxy's Service has no port {}", request.port)));
            }
        }
        Ok(())
    }
}
