//! One Envoy for many scenarios, by `mergeGateways`. Starting an Envoy costs more than most scenarios do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::cleanup::{CleanupList, new_namespace};
use crate::model::error::{Error, Result};
use crate::model::k8s::{GATEWAY_GROUP, Object, ObjectRef};
use crate::sandbox::proxies::Rounds;
use crate::sandbox::{Sandbox, Sender};

const NAME: &str = "gatelab-shared";

/// Above Envoy's own ports, and below those that the kernel picks for outgoing connections.
const PORTS: std::ops::Range<u32> = 20_000..32_000;

const SYNC_LIMIT: Duration = Duration::from_secs(45);

/// The longest that a step waits on the shared proxy. After a failure, the scenario gets the whole timeout on its own.
pub const STEP_LIMIT: Duration = Duration::from_secs(2);

pub struct SharedProxy<'a> {
    sandbox: &'a Sandbox,
    pub namespaces: [String; 1],
    /// A Gateway of gatelab's own. Once Envoy has its sync stamp, it also has every object written before that.
    gateway: ObjectRef,
    next_port: AtomicU32,
    rounds: Rounds,
    sender: Mutex<Option<Sender>>,
    /// Envoy has rejected or missed a change, and there is no telling which scenario caused that.
    is_broken: AtomicBool,
}

/// One scenario's part of the proxy.
pub struct Share<'a> {
    proxy: &'a SharedProxy<'a>,
    /// The ports on the shared proxy, keyed by the ports that the scenario names.
    ports: BTreeMap<u16, u16>,
}

impl<'a> SharedProxy<'a> {
    pub async fn start(sandbox: &'a Sandbox, cleanup: &CleanupList) -> Result<Self> {
        let cluster = &sandbox.cluster;
        let namespaces = [new_namespace()];
        let object = |kind: &str, spec: Value| {
            let metadata = json!({"name": NAME, "namespace": namespaces[0]});
            json!({"apiVersion": GATEWAY_GROUP, "kind": kind, "metadata": metadata, "spec": spec})
        };
        let listener = json!({"name": "http", "port": 80, "protocol": "HTTP"});
        let gateway = object("Gateway", json!({"gatewayClassName": NAME, "listeners": [listener]}));
        let rule = json!({"filters": [{"type": "RequestRedirect", "requestRedirect": {"scheme": "https"}}]});
        let route = object("HTTPRoute", json!({"parentRefs": [{"name": NAME}], "rules": [rule]}));
        let id = ObjectRef::of(&gateway);
        let clear = async {
            // The Gateways of a run that was killed would still hold their ports.
            let all = cluster.list(GATEWAY_GROUP, "Gateway", "", "").await?;
            for left in all.iter().filter(|gateway| gateway.text("/spec/gatewayClassName") == NAME) {
                cluster.delete(&ObjectRef::of(left)).await?;
            }
            Ok(())
        };
        tokio::try_join!(clear, sandbox.write_merging_class(NAME), cleanup.make_namespaces(&namespaces))?;
        cleanup.note(&namespaces, &id).await?;
        cluster.apply_all(&[route, gateway]).await?;
        Ok(Self {
            sandbox,
            namespaces,
            gateway: id,
            next_port: AtomicU32::new(PORTS.start),
            rounds: Rounds::default(),
            sender: Mutex::default(),
            is_broken: AtomicBool::new(false),
        })
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::SeqCst)
    }

    /// No port is given out twice, so that no request can meet another scenario's listener.
    pub fn share(&'a self, ports: BTreeSet<u16>) -> Option<Share<'a>> {
        let mut moved = BTreeMap::new();
        for port in ports {
            let free = self.next_port.fetch_add(1, Ordering::Relaxed);
            if !PORTS.contains(&free) {
                return None;
            }
            moved.insert(port, u16::try_from(free).ok()?);
        }
        if self.is_broken() { None } else { Some(Share { proxy: self, ports: moved }) }
    }

    async fn sync_once(&self) -> Result<bool> {
        if !self.is_broken() {
            let synced = self.sandbox.sync.wait_to_send(&self.gateway, SYNC_LIMIT).await;
            let sender = synced.ok().filter(|synced| synced.findings.is_empty()).and_then(|synced| synced.sender);
            self.is_broken.store(sender.is_none(), Ordering::SeqCst);
            *self.sender.lock().await = sender;
        }
        Ok(!self.is_broken())
    }
}

impl Share<'_> {
    /// Moves a scenario's Gateway to the shared proxy.
    pub fn adapt(&self, gateway: &mut Value) {
        gateway["spec"]["gatewayClassName"] = NAME.into();
        for listener in gateway["spec"]["listeners"].as_array_mut().into_iter().flatten() {
            listener["port"] = json!(self.ports.iter().find(|(own, _)| listener["port"] == **own).map(|(_, to)| to));
        }
    }

    /// Waits until the proxy has everything that was written before this call. That takes two stamps: while Envoy is
    /// busy with another scenario's listener, a route table can overtake the listeners of its own translation.
    pub async fn sender(&self) -> Result<Sender> {
        let is_current = self.proxy.rounds.twice(SYNC_LIMIT, async || self.proxy.sync_once().await).await?;
        match self.proxy.sender.lock().await.clone() {
            Some(mut sender) if is_current => {
                sender.proxy.moved_ports.clone_from(&self.ports);
                Ok(sender)
            }
            _ => Err(Error::environment("the shared proxy does not have the last change")),
        }
    }
}
