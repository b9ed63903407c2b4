//! etcd and the API server.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use futures::future::select_all;
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::process;
use crate::model::error::{Context, Result};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::local::folder::{API_SERVER, ETCD, ETCD_SOCKET, Folder, RESTORED, Spec};
use crate::runtime::provider::local::{node, services};
use crate::runtime::provider::saved_data::SavedData;

pub struct ControlPlane {
    pub api_address: SocketAddr,
    /// Bound but not listening, this keeps the port from other programs until the API server shares it.
    _reservation: TcpSocket,
    children: Vec<(&'static str, Child)>,
}

impl ControlPlane {
    pub fn new() -> Result<Self> {
        let reserve = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseport(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            std::io::Result::Ok(Self { api_address: socket.local_addr()?, _reservation: socket, children: Vec::new() })
        };
        reserve().or_environment("cannot find a port for the API server")
    }

    /// Returns only when one of the two has ended. They are spawned from the main thread, whose end is what the
    /// kernel's parent-death signal follows.
    pub async fn run(&mut self, folder: &Folder, spec: &Spec) -> Result<()> {
        self.children.push((ETCD, process::spawn(etcd(&spec.etcd), folder, ETCD)?));
        tokio::select! {
            prepared = prepare_etcd(folder, spec) => if let Err(error) = prepared {
                // An etcd that is dying refuses connections first, and only its log says why.
                return timeout(Duration::from_secs(2), self.first_exit(folder)).await.unwrap_or(Err(error));
            },
            ended = self.first_exit(folder) => return ended,
        }
        let command = api_server(&spec.api_server, self.api_address.port());
        self.children.push((API_SERVER, process::spawn(command, folder, API_SERVER)?));
        self.first_exit(folder).await
    }

    async fn first_exit(&mut self, folder: &Folder) -> Result<()> {
        let (exit, index, _) = select_all(self.children.iter_mut().map(|(_, child)| Box::pin(child.wait()))).await;
        folder.record_exit(self.children[index].0, &process::describe(exit))
    }

    pub async fn stop(&mut self) {
        for (_, child) in self.children.iter_mut().rev() {
            // It fails only for a child that has ended already.
            let _ = child.kill().await;
        }
    }
}

/// Waits for etcd, and fills it with the saved data if there is any.
async fn prepare_etcd(folder: &Folder, spec: &Spec) -> Result<()> {
    let deadline = Deadline::new(Duration::from_secs(60));
    let etcd = loop {
        match folder.etcd().await {
            Ok(etcd) => break etcd,
            Err(_) => deadline.wait_for("etcd").await?,
        }
    };
    match SavedData::read(&spec.snapshot) {
        Some(saved) => folder.write_json(RESTORED, &saved.restore(&etcd).await?),
        None => Ok(()),
    }
}

fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(process::GO_TUNING).stdin(Stdio::null());
    node::end_with_parent(&mut command);
    command
}

fn etcd(program: &Path) -> Command {
    let clients = format!("unix://{ETCD_SOCKET}");
    let peers = "unix://etcd-peer.sock:0";
    let mut command = command(program);
    command.args(["--data-dir=etcd", "--unsafe-no-fsync", "--heartbeat-interval=10", "--election-timeout=50"]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients, "--log-level=warn"]);
    command.args(["--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers]);
    command.args([&format!("--initial-cluster=default={peers}"), "--enable-grpc-gateway=false"]);
    command
}

fn api_server(program: &Path, port: u16) -> Command {
    let mut command = command(program);
    command.arg(format!("--service-cluster-ip-range={}/{}", services::RANGE.0, services::RANGE.1));
    command.args([format!("--etcd-servers=unix://{ETCD_SOCKET}"), format!("--secure-port={port}")]).args([
        "--bind-address=127.0.0.1",
        "--permit-port-sharing",
        "--tls-cert-file=api.crt",
        "--tls-private-key-file=api.key",
        "--token-auth-file=tokens.csv",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--service-account-key-file=api.crt",
        "--service-account-signing-key-file=api.key",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        // Nothing dials the advertised address, but without one the API server looks for a default route.
        "--advertise-address=198.19.0.1",
        "--endpoint-reconciler-type=none",
        // No controller-manager makes each namespace's default ServiceAccount.
        "--disable-admission-plugins=ServiceAccount",
        "--enable-priority-and-fairness=false",
        // The cache pays off with many watchers. With two it only slows the start, and has each list wait for it.
        "--watch-cache=false",
    ]);
    command
}
