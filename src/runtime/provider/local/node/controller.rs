//! Runs Envoy Gateway as if it were in a pod.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Machine;
use super::jail::Jail;
use super::network::Network;
use crate::model::error::{Error, Result};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::local::folder::CONTROLLER;
use crate::runtime::provider::local::protocol::ControllerProcess;
use crate::runtime::provider::local::supervisor::process;

const HEALTH_PORT: u16 = 8081;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Running {
    stop: CancellationToken,
    watch: JoinHandle<()>,
}

impl Running {
    pub fn start(machine: &Arc<Machine>, spec: &ControllerProcess) -> Result<Self> {
        let jail = Jail::new(&machine.folder)?;
        for (path, content) in &spec.files {
            jail.write(path, content)?;
        }
        // In GatewayNamespace mode the controller accepts no kubeconfig, only a pod's own credentials.
        jail.write(&format!("{SERVICE_ACCOUNT}/token"), &machine.token)?;
        jail.write(&format!("{SERVICE_ACCOUNT}/ca.crt"), &machine.ca)?;
        let mut command = jail.command(&spec.program, &Network::of_node()?)?;
        command.args(["server", "--config-path=/config/envoy-gateway.yaml"]).envs(process::GO_TUNING);
        command
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env("KUBERNETES_SERVICE_PORT", machine.api_port.to_string());
        machine.folder.forget_exit(CONTROLLER);
        let mut child = process::spawn(command, &machine.folder, CONTROLLER)?;
        let folder = machine.folder.clone();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let watch = tokio::spawn(async move {
            let _jail = jail;
            tokio::select! {
                exit = child.wait() => drop(folder.record_exit(CONTROLLER, &process::describe(exit))),
                () = stopped.cancelled() => drop(child.kill().await),
            }
        });
        Ok(Self { stop, watch })
    }

    pub async fn ready(&self) -> Result<()> {
        let network = Network::of_node()?;
        let deadline = Deadline::new(Duration::from_secs(120));
        while !network.answers(HEALTH_PORT, "/readyz").await {
            if self.watch.is_finished() {
                return Err(Error::environment("the controller ended as it started"));
            }
            deadline.wait_for("the controller to become ready").await?;
        }
        Ok(())
    }

    pub async fn stop(self) {
        self.stop.cancel();
        // The task's only other end is a panic, which has been logged.
        let _ = self.watch.await;
    }
}
