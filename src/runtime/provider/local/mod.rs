//! The local provider: the real etcd, API server, controller and Envoy as processes under one supervisor.
//!
//! This file is gatelab's side. `supervisor` is the other process, and `node` its stand-in for the kubelet.

mod credentials;
mod folder;
mod launch;
#[cfg_attr(not(target_os = "linux"), path = "node/unsupported.rs")]
mod node;
mod objects;
mod protocol;
mod services;
mod supervisor;

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::lines::{self, AtEnd, Lines};
use super::{
    Abilities, Controller, Log, PodRef, Provider, Started, controller_crashed, etcd, log_end, saved_data, stubs,
};
use crate::fetch::{Fetcher, Program};
use crate::model::backend::{Addresses, Backend};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::Object;
use crate::model::stack::{Stack, Version};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{Cluster, crds};
use crate::runtime::stream::Stream;
use crate::runtime::stubs::control::Control;
use folder::{API_SERVER, CONTROLLER, ETCD, Folder, Ports, RESTORED, Spec};
use launch::Supervisor;
pub use launch::{check_namespaces, run_internal_command};
use protocol::{Channel, ControllerProcess, Envelope, NodeRequest, SupervisorRequest};

/// One local sandbox, which may not be running yet.
pub struct Local {
    folder: Folder,
    fetcher: Fetcher,
    /// The supervisor, if this process started it.
    supervisor: Mutex<Option<Supervisor>>,
    cluster: OnceLock<Cluster>,
}

impl Local {
    pub fn new(folder: &Path, fetcher: Fetcher) -> Self {
        Self { folder: Folder(folder.into()), fetcher, supervisor: Mutex::default(), cluster: OnceLock::new() }
    }

    async fn call(&self, request: SupervisorRequest) -> io::Result<(Value, Channel)> {
        let unreadable = |error: Error| io::Error::other(error.message);
        let ports: Ports = self.folder.read_json("ports.json").map_err(unreadable)?;
        let spec: Spec = self.folder.read_json("spec.json").map_err(unreadable)?;
        protocol::call(ports.control, &Envelope { token: spec.token, request }).await
    }

    async fn ask<T: DeserializeOwned>(&self, request: impl Into<SupervisorRequest>) -> Result<T> {
        let (value, _) = self.call(request.into()).await.map_err(Error::environment)?;
        serde_json::from_value(value).or_environment("the sandbox's supervisor gave an unknown answer")
    }

    async fn open(&self, request: NodeRequest) -> io::Result<Stream> {
        Ok(Box::new(self.call(SupervisorRequest::Node(request)).await?.1))
    }

    /// `/readyz` as a whole passes later than these checks, because it also waits for hooks that a sandbox never needs.
    async fn wait_for_api_server(&self, cluster: &Cluster) -> Result<()> {
        let deadline = Deadline::new(Duration::from_secs(120));
        let checks =
            ["/readyz/poststarthook/crd-informer-synced", "/api/v1/namespaces/default", "/readyz/informer-sync"];
        for path in checks {
            while cluster.read(path).await.is_err() {
                self.check_health().await?;
                deadline.wait_for("the API server").await?;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Provider for Local {
    fn abilities(&self) -> Abilities {
        // The stand-in servers run in the sandbox's private network, which exists only if there is a controller.
        let stubs = self.folder.read_json("spec.json").is_ok_and(|spec: Spec| spec.isolated);
        Abilities { pods: false, disposable: true, stubs }
    }

    async fn start(&self, stack: &Stack, crds: &str) -> Result<Started> {
        if stack.controller {
            node::supported()?;
        }
        let etcd = self.fetcher.kubernetes_program(Program::Etcd, &stack.kubernetes).await?;
        let api_server = self.fetcher.kubernetes_program(Program::KubeApiserver, &stack.kubernetes).await?;
        let token = super::certificates::secret_text();
        let spec = Spec {
            etcd: etcd.path,
            api_server: api_server.path,
            isolated: stack.controller,
            snapshot: saved_data::path(self.fetcher.cache(), &api_server.version.to_string(), crds),
            ca: credentials::for_api_server(&self.folder, &token)?,
            token,
        };
        self.folder.write_json("spec.json", &spec)?;
        let ports = self.supervisor.lock().await.insert(Supervisor::spawn(&self.folder)?).ports(&self.folder).await?;
        self.folder.write_json("kubeconfig", &credentials::kubeconfig(&spec, ports.api))?;
        let cluster = self.attach().await?;
        self.wait_for_api_server(&cluster).await?;
        let restored: Vec<Value> =
            if self.folder.join(RESTORED).exists() { self.folder.read_json(RESTORED)? } else { Vec::new() };
        crds::discovered(&cluster, &restored).await?;
        Ok(Started { cluster, has_crds: !restored.is_empty() })
    }

    async fn attach(&self) -> Result<Cluster> {
        if let Some(cluster) = self.cluster.get() {
            return Ok(cluster.clone());
        }
        let cluster = Cluster::connect(&self.folder.join("kubeconfig"), None).await?;
        Ok(self.cluster.get_or_init(|| cluster).clone())
    }

    async fn crds_installed(&self) -> Result<()> {
        // The API server keeps its keys and tokens in files, so at this point etcd holds no credential.
        let spec: Spec = self.folder.read_json("spec.json")?;
        saved_data::save(&self.folder.etcd().await?, &[etcd::EVERYTHING], &spec.snapshot).await
    }

    async fn keep(&self) -> Result<()> {
        match self.supervisor.lock().await.take() {
            Some(supervisor) => supervisor.let_live().await,
            None => Ok(()),
        }
    }

    async fn is_running(&self) -> Result<bool> {
        Ok(self.folder.is_alive())
    }

    async fn stop(&self) -> Result<()> {
        match self.supervisor.lock().await.take() {
            Some(supervisor) => supervisor.stop().await?,
            None if self.folder.is_alive() => {
                // The supervisor may end before it answers. The wait below finds out whether it did end.
                let _ = self.call(SupervisorRequest::Stop).await;
            }
            None => {}
        }
        let deadline = Deadline::new(Duration::from_secs(30));
        while self.folder.is_alive() {
            deadline.wait_for("the sandbox's processes to end").await?;
        }
        Ok(())
    }

    async fn run_controller(&self, controller: &Controller<'_>) -> Result<()> {
        let cluster = self.attach().await?;
        let release = &controller.stack.envoy_gateway;
        for kind in ["Namespace", "ConfigMap"] {
            for object in controller.objects.iter().filter(|object| object.kind() == kind) {
                cluster.apply(object).await?;
            }
        }
        // There is only one replica, so no leader is elected. There is no scheduler, so the topology injector is idle.
        let mut config = controller.config.clone();
        let settings = json!({"leaderElection": {"disable": true}, "proxyTopologyInjector": {"disabled": true}});
        json_patch::merge(&mut config, &json!({"provider": {"kubernetes": settings}}));
        let certificates = credentials::for_controller(&cluster).await?;
        let mut files: BTreeMap<String, String> =
            certificates.into_iter().map(|(name, content)| (format!("/certs/{name}"), content)).collect();
        files.insert("/config/envoy-gateway.yaml".into(), config.to_string());
        let mut envoys = BTreeMap::new();
        // If the release's Envoy version is only a guess, it is not fetched yet. The proxies' pods will name it.
        if release.envoy_is_certain {
            envoys.insert(release.envoy.to_string(), self.fetcher.program(Program::Envoy, &release.envoy).await?.path);
        }
        let process = ControllerProcess {
            program: self.fetcher.program(Program::EnvoyGateway, &release.version).await?.path,
            files,
            envoys,
        };
        let started = self.ask(NodeRequest::RunController(process)).await;
        self.check_health().await?;
        started
    }

    async fn fetch_proxy_programs(&self) -> Result<()> {
        // A supervisor that is gone is for `check_health` to report.
        let missing: Vec<Version> = self.ask(NodeRequest::MissingEnvoys).await.unwrap_or_default();
        for version in missing {
            let program = self.fetcher.program(Program::Envoy, &version).await?.path;
            self.ask::<()>(NodeRequest::AddEnvoy { version, program }).await?;
        }
        Ok(())
    }

    async fn check_health(&self) -> Result<()> {
        // This is read first. The supervisor records why it ends before it does, so the record is then there to find.
        let is_alive = self.folder.is_alive();
        for process in [ETCD, API_SERVER] {
            if let Some(how) = self.folder.exit(process) {
                let log = log_end(&self.folder.log(process));
                return Err(Error::environment(format!("{process} ended ({how}). Its log ends:\n{log}")));
            }
        }
        if !is_alive {
            return Err(launch::why_gone(&self.folder));
        }
        match self.folder.exit(CONTROLLER) {
            Some(how) => Err(controller_crashed(&how, &self.folder.log(CONTROLLER))),
            None => Ok(()),
        }
    }

    async fn run_backends(&self, backends: &[Backend]) -> Result<Vec<Addresses>> {
        let cluster = self.attach().await?;
        let etcd = if services::can_be_written(&cluster).await { Some(self.folder.etcd().await?) } else { None };
        let publish = async |service: Value, slice: Value| match &etcd {
            Some(etcd) if let Some(address) = services::create(etcd, &service, &slice).await? => Ok(address),
            _ => stubs::publish(&cluster, service, slice).await,
        };
        let addresses = stubs::run_backends(self, backends, publish).await?;
        let names = backends.iter().map(|backend| (backend.namespace.clone(), backend.name.clone()));
        let services = names.zip(addresses.iter().map(|addresses| addresses.service)).collect();
        stubs::ask::<()>(self, Control::ServeClusterIps(services)).await?;
        Ok(addresses)
    }

    async fn instruct_stubs(&self, control: Control) -> io::Result<(Value, Stream)> {
        let (value, channel) = self.call(NodeRequest::Stubs(control).into()).await?;
        Ok((value, Box::new(channel)))
    }

    async fn set_rate_limits(&self, enforce: bool) -> Result<()> {
        // The supervisor shares the controller's network.
        stubs::set_rate_limits(self, &self.attach().await?, Ipv4Addr::LOCALHOST.into(), enforce).await
    }

    async fn remove_namespaces(&self, namespaces: &[String]) -> Result<()> {
        if namespaces.is_empty() {
            return Ok(());
        }
        objects::remove_namespaces(&self.folder.etcd().await?, namespaces).await?;
        if self.folder.read_json::<Spec>("spec.json")?.isolated {
            stubs::ask::<()>(self, Control::RemoveBackends { namespaces: namespaces.to_vec() }).await?;
        }
        Ok(())
    }

    async fn connect(&self, pod: &PodRef, port: u16) -> io::Result<Stream> {
        self.open(NodeRequest::Connect { pod: pod.clone(), port }).await
    }

    async fn connect_service(&self, service: &Value, port: u16) -> Option<io::Result<Stream>> {
        Some(self.open(NodeRequest::ConnectService { service: service.clone(), port }).await)
    }

    async fn log(&self, log: &Log) -> Result<String> {
        match log {
            Log::Backend { namespace, name } => {
                stubs::ask(self, Control::BackendLog { namespace: namespace.clone(), name: name.clone() }).await
            }
            _ => Ok(self.folder.log(&process_of(log))),
        }
    }

    async fn follow_log(&self, log: &Log) -> Result<Lines> {
        let path = self.folder.log_path(&process_of(log));
        let file = tokio::fs::File::open(&path).await.or_environment(format!("cannot read {}", path.display()))?;
        Ok(lines::of(file, AtEnd::Wait))
    }
}

/// The name of the process that writes a log.
fn process_of(log: &Log) -> String {
    match log {
        Log::ApiServer => API_SERVER.into(),
        Log::Etcd => ETCD.into(),
        Log::Controller => CONTROLLER.into(),
        Log::Proxy(pod) => folder::proxy_process(pod),
        Log::Backend { .. } => "supervisor".into(),
    }
}
