//! The life of one proxy: a Pod object, a network namespace, a root folder and an Envoy.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

use super::jail::Jail;
use super::network::Network;
use super::{Machine, container};
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, ObjectRef};
use crate::runtime::cluster::Write;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::local::folder::proxy_process;
use crate::runtime::provider::local::supervisor::process;
use crate::runtime::provider::{PodRef, log_end};

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// How long a retiring pod serves the requests that it has, in place of upstream's shutdown manager.
const DRAIN: Duration = Duration::from_secs(5);

/// What it takes to connect to a ready pod. Each open connection holds a reference to it.
pub struct Socket {
    pub network: Arc<Network>,
    pub labels: Value,
}

pub struct Pod {
    pub machine: Arc<Machine>,
    pub id: PodRef,
    pub template: Value,
    /// Is called at each change of readiness.
    pub announce: Box<dyn Fn(bool) + Send + Sync>,
}

impl Pod {
    /// Keeps an Envoy running until `retire`.
    pub async fn live(self, retire: CancellationToken) {
        let mut envoy = None;
        let Some(object) = self.create(&retire).await else { return };
        let keep_running = async {
            loop {
                let Err(error) = self.run(&object, &mut envoy).await;
                self.machine.sockets.write().await.remove(&self.id);
                (self.announce)(false);
                // A status that cannot be written now is written after the next try.
                let _ = self.set_status(json!({"phase": "Pending", "message": error.message}), false).await;
                tokio::time::sleep(RESTART_DELAY).await;
            }
        };
        retire.run_until_cancelled(keep_running).await;
        self.machine.missing_envoys.write().await.remove(&self.id);
        let socket = self.machine.sockets.write().await.remove(&self.id);
        // If this fails the API server is gone, and the sandbox with it.
        let _ = self.machine.cluster.delete(&self.reference()).await;
        if let Some(socket) = &socket {
            // Any reference besides this one is an open connection.
            let deadline = Deadline::new(DRAIN);
            while Arc::strong_count(socket) > 1 && deadline.again().await {}
        }
        if let Some((mut child, _jail)) = envoy {
            let _ = child.kill().await;
        }
    }

    /// Creates the Pod object. `retire` cancels no write in flight, since that could leave a Pod that nothing deletes.
    async fn create(&self, retire: &CancellationToken) -> Option<Value> {
        let mut metadata = self.template["metadata"].clone();
        metadata["name"] = self.id.name.as_str().into();
        metadata["namespace"] = self.id.namespace.as_str().into();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.template["spec"]});
        loop {
            match self.machine.cluster.write(&pod, Write { create: true, dry_run: false }).await {
                Ok(written) => return Some(written.object),
                Err(error) => eprintln!("cannot create pod {}: {error}", self.id.name),
            }
            retire.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await?;
        }
    }

    /// Runs Envoy once. The process is left in `envoy`, so that it outlives this future while the pod drains.
    async fn run(&self, pod: &Value, envoy: &mut Option<(Child, Jail)>) -> Result<Infallible> {
        let folder = &self.machine.folder;
        let name = proxy_process(&self.id);
        let jail = Jail::new(folder)?;
        let network = Arc::new(Network::for_pod(&self.machine.stubs_network).await?);
        let command = container::command(&self.machine, pod, &jail, &network).await?;
        let (child, _) = envoy.insert((process::spawn(command, folder, &name)?, jail));
        let serve = async {
            self.become_ready(pod, &network).await?;
            std::future::pending().await
        };
        tokio::select! {
            failed = serve => failed,
            exit = child.wait() => {
                let how = process::describe(exit);
                let log = log_end(&folder.log(&name));
                Err(Error::environment(format!("Envoy ended ({how}). Its log ends:\n{log}")))
            }
        }
    }

    /// Waits for the readiness probe to pass, and then opens the pod to connections and reports it as ready.
    async fn become_ready(&self, pod: &Value, network: &Arc<Network>) -> Result<()> {
        let probe = &container::envoy_container(pod)?["readinessProbe"]["httpGet"];
        let port = probe["port"].as_u64().and_then(|port| u16::try_from(port).ok());
        let port = port.ok_or_else(|| Error::environment("the envoy container has no HTTP readiness probe"))?;
        let deadline = Deadline::new(Duration::MAX);
        while !network.answers(port, probe.text("/path")).await && deadline.again().await {}
        let socket = Socket { network: network.clone(), labels: pod["metadata"]["labels"].clone() };
        self.machine.sockets.write().await.insert(self.id.clone(), Arc::new(socket));
        let address = network.address;
        let status = json!({"phase": "Running", "message": null, "podIP": address, "podIPs": [{"ip": address}]});
        self.set_status(status, true).await?;
        (self.announce)(true);
        Ok(())
    }

    async fn set_status(&self, mut status: Value, ready: bool) -> Result<()> {
        status["conditions"] = json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}]);
        self.machine.cluster.patch(&self.reference(), "/status", &json!({"status": status})).await?;
        Ok(())
    }

    fn reference(&self) -> ObjectRef {
        ObjectRef::new("v1", "Pod", &self.id.namespace, &self.id.name)
    }
}
