//! The kind provider: a real kubelet, pods and images, in containers of the user's Docker engine.

pub mod checks;
mod config;
mod create;
mod engine;
mod images;
mod preloaded;
mod saved;
mod start;
mod stubs;
mod stubs_image;
mod usable;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinSet;

use super::pods::{ECHO_IMAGE, Pods};
use super::{Abilities, Controller, Log, PodRef, Provider, Started, log_end};
use crate::fetch::{Fetcher, Program, progress};
use crate::model::backend::{Addresses, Backend};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::model::stack::{Stack, Version};
use crate::runtime::cluster::Cluster;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::stream::Stream;
use crate::runtime::stubs::control::Control;
use config::Config;
pub use config::is_preset;
use create::{Creation, Helpers};
use engine::Engine;
use images::Images;
pub use usable::Unusable;

#[derive(Clone, Debug, Default)]
pub struct KindOptions {
    /// A preset's name or a file.
    pub config: Option<String>,
    pub node_image: Option<String>,
}

/// The record of which engine holds the cluster, written before the first node is made. Nodes are removed only where
/// it exists, and are found again after the user has switched to another Docker context.
#[derive(Serialize, Deserialize)]
struct EngineRecord {
    schema: u32,
    engine: String,
}

/// One kind cluster, which may not exist yet.
pub struct Kind {
    name: String,
    folder: PathBuf,
    config: Config,
    node_image: Option<String>,
    fetcher: Fetcher,
    creation: Mutex<Option<Creation>>,
    engine: OnceCell<Engine>,
    images: OnceLock<Images>,
    pods: OnceLock<Arc<Pods>>,
    /// Where this cluster's CRDs are or may be saved.
    saved_data: OnceLock<PathBuf>,
    /// What the first controller needs, which is applied while the CRDs go in.
    preparation: Mutex<JoinSet<Result<()>>>,
}

/// Fails, with the reason, unless there is a Docker engine on which kind works. `--provider auto` decides by this.
pub async fn check_engine() -> Result<(), Unusable> {
    usable::engine().await.map(drop)
}

/// The user's own kind if it is new enough for the node image, else upstream's release.
pub async fn program(stack: &Stack, fetcher: &Fetcher) -> Result<PathBuf> {
    match on_path().await {
        Some((path, version)) if version >= stack.kubernetes.oldest_kind => Ok(path),
        _ => Ok(fetcher.program(Program::Kind, &stack.kubernetes.kind).await?.path),
    }
}

async fn on_path() -> Option<(PathBuf, Version)> {
    let path = which::which("kind").ok()?;
    let output = tokio::process::Command::new(&path).args(["version", "--quiet"]).output().await.ok()?;
    // A build from source has a suffix, such as "-alpha".
    let version = String::from_utf8_lossy(&output.stdout).trim().split('-').next()?.parse().ok()?;
    Some((path, version))
}

impl Kind {
    pub fn new(cluster_name: &str, folder: &Path, options: KindOptions, fetcher: Fetcher) -> Result<Self> {
        Ok(Self {
            name: cluster_name.into(),
            folder: folder.into(),
            config: Config::load(options.config.as_deref())?,
            node_image: options.node_image,
            fetcher,
            creation: Mutex::default(),
            engine: OnceCell::new(),
            images: OnceLock::new(),
            pods: OnceLock::new(),
            saved_data: OnceLock::new(),
            preparation: Mutex::default(),
        })
    }

    /// Gives the current engine every image that a cluster with this stack needs, and names them. With `preload`, the
    /// last is a node image that holds the others.
    pub async fn pull_images(&self, stack: &Stack, preload: bool) -> Result<Vec<String>> {
        let engine = Engine::current().await?;
        // Where the stand-in servers' build is a download, this leaves it in the cache.
        let has_stubs = self.find_stubs(&engine.facts().await?, stack).await?.is_some();
        let mut pulled = self.pull_into(&engine, stack, has_stubs).await?;
        if preload && stack.controller {
            let node = self.node_image(stack)?;
            let node = node
                .ok_or_else(|| Error::input("--preload cannot replace the images that a kind configuration names"))?;
            let _spinner = progress::spinner("making a node image that holds the others".into());
            pulled.push(preloaded::build(&engine, node, &images::of_stack(stack)).await?);
        }
        Ok(pulled)
    }

    async fn pull_into(&self, engine: &Engine, stack: &Stack, has_stubs: bool) -> Result<Vec<String>> {
        let mut wanted = Vec::from_iter(self.node_image(stack)?.map(String::from));
        wanted.extend(images::of_stack(stack));
        if stack.controller && !has_stubs {
            wanted.push(ECHO_IMAGE.into());
        }
        try_join_all(wanted.iter().map(|image| images::provide(engine, image, self.fetcher.offline()))).await?;
        Ok(wanted)
    }

    fn engine_file(&self) -> PathBuf {
        self.folder.join("engine.json")
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    fn control_plane(&self) -> String {
        format!("{}-control-plane", self.name)
    }

    fn etcd_pod(&self) -> PodRef {
        PodRef { namespace: "kube-system".into(), name: format!("etcd-{}", self.control_plane()) }
    }

    /// The engine in which this cluster was made.
    async fn engine(&self) -> Result<&Engine> {
        self.engine.get_or_try_init(|| self.connect_to_recorded_engine()).await
    }

    async fn connect_to_recorded_engine(&self) -> Result<Engine> {
        let doing = format!("cannot read {}", self.engine_file().display());
        let text = std::fs::read(self.engine_file()).or_environment(&doing)?;
        let record: EngineRecord = serde_json::from_slice(&text).or_environment(&doing)?;
        Engine::at(&record.engine).await
    }

    async fn load(&self, images: &[String]) -> Result<()> {
        let engine = self.engine().await?;
        let loader = self.images.get_or_init(|| Images::new(engine.clone(), &self.name, self.fetcher.offline()));
        loader.load(images).await
    }

    fn pods(&self) -> Result<&Arc<Pods>> {
        self.pods.get().ok_or_else(|| Error::environment(format!("the kind cluster {} has not started", self.name)))
    }

    /// `None` leaves the choice to the user's kind configuration.
    fn node_image<'a>(&'a self, stack: &'a Stack) -> Result<Option<&'a str>> {
        match (&self.node_image, &stack.kubernetes.node_image) {
            (Some(image), _) => Ok(Some(image)),
            _ if self.config.names_images => Ok(None),
            (None, Some(image)) => Ok(Some(image)),
            (None, None) => {
                Err(Error::input(format!("no kind node image is known for Kubernetes {}", stack.kubernetes.version))
                    .help("name one with --node-image, or use --provider local"))
            }
        }
    }

    /// Reads the log from the node's disk, since an API server that has stopped cannot serve it.
    async fn control_plane_log(&self, container: &str) -> Result<String> {
        let script = format!("cat /var/log/containers/{container}-*.log | cut -d ' ' -f 4-");
        self.engine().await?.shell(&self.control_plane(), &script, stream::empty()).await
    }

    /// Fails, with the cause, if the API server's liveness check fails for a whole second.
    async fn check_api_server(&self, pods: &Pods) -> Result<()> {
        let deadline = Deadline::new(Duration::from_secs(1));
        let failure = loop {
            match pods.cluster().read("/livez").await {
                Ok(_) => return Ok(()),
                Err(failure) if !deadline.again().await => break failure.to_string(),
                Err(_) => {}
            }
        };
        self.check_nodes().await?;
        let (who, log) =
            if failure.contains("[-]etcd") { ("etcd", Log::Etcd) } else { ("the API server", Log::ApiServer) };
        Err(Error::environment(format!("{who} has stopped. Its log ends:\n{}", log_end(&self.log(&log).await?))))
    }

    async fn check_nodes(&self) -> Result<()> {
        let nodes = self.engine().await?.nodes(&self.name).await?;
        match nodes.iter().find(|node| !node.running) {
            Some(node) => Err(Error::environment(format!("the kind node {} has stopped", node.name))),
            None if nodes.is_empty() => {
                Err(Error::environment(format!("the kind cluster {} has been removed", self.name)))
            }
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Provider for Kind {
    fn abilities(&self) -> Abilities {
        Abilities { pods: true, disposable: true, stubs: self.has_stubs() }
    }

    async fn start(&self, stack: &Stack, crds: &str) -> Result<Started> {
        self.create(stack, crds).await
    }

    async fn attach(&self) -> Result<Cluster> {
        if let Some(pods) = self.pods.get() {
            return Ok(pods.cluster().clone());
        }
        let cluster = Cluster::connect(&self.kubeconfig(), None).await?;
        self.pods.get_or_init(|| Pods::new(cluster.clone()).into());
        // The logs of a broken cluster must stay readable, and a run learns of the failure from `check_health`.
        if self.has_stubs()
            && let Err(error) = self.restart_stubs().await
        {
            tracing::debug!("the stand-in servers were not restarted: {error}");
        }
        Ok(cluster)
    }

    async fn crds_installed(&self) -> Result<()> {
        self.save_crds().await
    }

    /// An engine that does not answer is an error, since the nodes may well be there.
    async fn is_running(&self) -> Result<bool> {
        if !self.engine_file().exists() {
            return Ok(false);
        }
        let nodes = self.engine().await?.nodes(&self.name).await?;
        Ok(!nodes.is_empty() && nodes.iter().all(|node| node.running))
    }

    async fn stop(&self) -> Result<()> {
        let helpers = match self.creation.lock().await.take() {
            Some(creation) => creation.abort().await,
            None => None,
        };
        if !self.engine_file().exists() {
            return Ok(());
        }
        let help =
            format!("start Docker and try again; if that engine is gone for good, delete {}", self.folder.display());
        let engine = self.engine().await.map_err(|error| error.help(help))?;
        let deadline = Deadline::new(Duration::from_secs(120));
        loop {
            // This is checked before the nodes are listed, because a docker command that still runs may add one.
            let helpers_have_ended = helpers.as_ref().is_none_or(Helpers::have_ended);
            let nodes = engine.nodes(&self.name).await?;
            if helpers_have_ended && nodes.is_empty() {
                return Ok(());
            }
            try_join_all(nodes.iter().map(|node| engine.remove(node))).await?;
            deadline.wait_for(format!("the removal of the kind cluster {}", self.name)).await?;
        }
    }

    async fn run_controller(&self, controller: &Controller<'_>) -> Result<()> {
        self.load(&images::of_stack(controller.stack)).await?;
        let pods = self.pods()?;
        match self.preparation.lock().await.join_next().await {
            Some(prepared) => prepared.or_environment("cannot prepare the controller")??,
            None => pods.prepare_controller(&controller.stack.envoy_gateway, &controller.objects).await?,
        }
        pods.start_controller(controller).await?;
        if self.has_stubs() {
            self.route_rate_limits(&controller.config).await?;
            self.wait_for_stubs().await?;
        }
        pods.wait_for_dns().await
    }

    async fn check_health(&self) -> Result<()> {
        let Some(pods) = self.pods.get() else { return Ok(()) };
        self.check_nodes().await?;
        self.check_api_server(pods).await?;
        if self.has_stubs() {
            self.check_stubs().await?;
        }
        pods.check_controller().await
    }

    async fn run_backends(&self, backends: &[Backend]) -> Result<Vec<Addresses>> {
        if self.has_stubs() {
            let cluster = self.pods()?.cluster();
            let publish = |service, slice| super::stubs::publish(cluster, service, slice);
            return super::stubs::run_backends(self, backends, publish).await;
        }
        self.load(&[ECHO_IMAGE.into()]).await?;
        self.pods()?.run_backends(backends).await
    }

    async fn instruct_stubs(&self, control: Control) -> io::Result<(Value, Stream)> {
        self.call_stubs(&control).await
    }

    async fn set_rate_limits(&self, enforce: bool) -> Result<()> {
        let cluster = self.pods()?.cluster();
        let controller = cluster.get(&ObjectRef::new("v1", "Service", CONTROLLER_NAMESPACE, "envoy-gateway")).await?;
        let controller = super::stubs::cluster_ip(&controller.unwrap_or_default())?;
        super::stubs::set_rate_limits(self, cluster, controller, enforce).await
    }

    async fn remove_namespaces(&self, namespaces: &[String]) -> Result<()> {
        if self.has_stubs() && !namespaces.is_empty() {
            // Servers that do not answer have no backends left.
            let _ = self.call_stubs(&Control::RemoveBackends { namespaces: namespaces.into() }).await;
        }
        self.pods()?.remove_namespaces(namespaces).await
    }

    async fn connect(&self, pod: &PodRef, port: u16) -> io::Result<Stream> {
        self.pods().map_err(|error| io::Error::other(error.message))?.connect(pod, port).await
    }

    /// etcd's pod shares the node's network, so a port-forward to it reaches a node port through kube-proxy, and no
    /// port has to be published when the cluster is made.
    async fn connect_service(&self, service: &Value, port: u16) -> Option<io::Result<Stream>> {
        let node_port =
            service.items("/spec/ports").iter().find(|entry| entry["port"] == port)?["nodePort"].as_u64()?;
        Some(self.connect(&self.etcd_pod(), node_port.try_into().ok()?).await)
    }

    async fn log(&self, log: &Log) -> Result<String> {
        match log {
            Log::ApiServer => self.control_plane_log("kube-apiserver").await,
            Log::Etcd => self.control_plane_log("etcd").await,
            Log::Backend { namespace, name } if self.has_stubs() => {
                super::stubs::ask(self, Control::BackendLog { namespace: namespace.clone(), name: name.clone() }).await
            }
            _ => self.pods()?.log(log).await,
        }
    }

    async fn follow_log(&self, log: &Log) -> Result<super::Lines> {
        self.pods()?.follow_log(log).await
    }
}
