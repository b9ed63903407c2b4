//! Creates a kind cluster. kind spends much of its time waiting, so other work runs beside it wherever it can.

use std::path::Path;

use futures::stream;
use tokio::sync::SetOnce;

use super::create::{Creation, early_kubeconfig};
use super::engine::Engine;
use super::{EngineRecord, Kind, checks, config, images, preloaded, program, usable};
use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::private;
use crate::model::stack::Stack;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::Started;
use crate::runtime::provider::pods::Pods;

impl Kind {
    pub(super) async fn create(&self, stack: &Stack, crds: &str) -> Result<Started> {
        let node_image = self.node_image(stack)?;
        let engine = self.pick_engine().await?;
        let kind = program(stack, &self.fetcher).await?;
        let facts = engine.facts().await?;
        checks::cgroups(&facts, stack)?;
        let stubs = self.find_stubs(&facts, stack).await?;
        let has_stubs = stubs.is_some();
        self.pull_into(&engine, stack, has_stubs).await?;
        let wanted = images::of_stack(stack);
        let preloaded = match node_image {
            Some(node_image) => preloaded::find(&engine, node_image, &wanted).await?,
            None => None,
        };
        self.claim(&engine).await?;

        let image = preloaded.as_deref().or(node_image);
        let mut creation = self.creation.lock().await;
        let creation = creation.insert(Creation::start(&kind, &self.name, &self.kubeconfig(), &self.config, image)?);
        creation.nodes_booted().await?;
        if self.config.is_preset
            && let Err(error) = engine.shell(&self.control_plane(), config::TUNE_NODE, stream::empty()).await
        {
            tracing::debug!("the node was not tuned: {error}");
        }
        creation.nodes_configured().await?;

        // These run side by side. `version` is set once the API server answers.
        let version = SetOnce::new();
        let finish = async {
            version.set(self.connect_early(&kind, creation).await?).map_err(Error::environment)?;
            creation.finished().await
        };
        let first_pods = async {
            version.wait().await;
            if stack.controller {
                let pods = self.pods()?.clone();
                let objects = self.fetcher.manifests(stack).await?.controller_objects()?;
                let release = stack.envoy_gateway.clone();
                self.preparation.lock().await.spawn(async move { pods.prepare_controller(&release, &objects).await });
            }
            if has_stubs { self.start_stubs().await } else { Ok(()) }
        };
        let images_and_pods = async {
            // One image at a time leaves a core to the control plane. Envoy's is the last to be needed.
            if stack.controller {
                self.load(&[images::controller(stack)]).await?;
            }
            if preloaded.is_some() && self.config.is_single_node() {
                images::unpack(&engine, &self.control_plane(), &wanted).await;
            }
            if let Some(build) = stubs {
                self.load_stubs(build).await?;
            }
            tokio::try_join!(self.load(&wanted), first_pods)
        };
        let saved_crds = async {
            let version = version.wait().await;
            self.restore_crds(self.pods()?.cluster(), version, crds).await
        };
        let ((), _, has_crds) = tokio::try_join!(finish, images_and_pods, saved_crds)?;
        Ok(Started { has_crds, cluster: self.pods()?.cluster().clone() })
    }

    /// Connects as soon as the API server is up and every node has joined. Returns the server's version.
    async fn connect_early(&self, kind: &Path, creation: &mut Creation) -> Result<String> {
        let cluster = if self.config.is_single_node() {
            creation.control_plane_started().await?;
            Cluster::connect(early_kubeconfig(kind, &self.name).await?.path(), None).await?
        } else {
            creation.finished().await?;
            Cluster::connect(&self.kubeconfig(), None).await?
        };
        let version = cluster.read("/version").await.map_err(|error| {
            Error::environment(format!("kind made the cluster, but its API server does not answer here: {error}"))
                .help(format!("most likely the engine is on another machine or network: {}", usable::ELSEWHERE_HELP))
        })?;
        self.pods.get_or_init(|| Pods::new(cluster).on_single_node(self.config.is_single_node()).into());
        Ok(version.text("/gitVersion").into())
    }

    /// Returns the current engine. It may be remote if the kind configuration sets `apiServerAddress`, and it may be
    /// Podman if kind's network exists already.
    async fn pick_engine(&self) -> Result<Engine> {
        let engine =
            if self.config.names_api_address { Engine::current().await? } else { usable::reachable_engine().await? };
        let network = std::env::var("KIND_EXPERIMENTAL_DOCKER_NETWORK").unwrap_or("kind".into());
        if !engine.has_network(&network).await {
            usable::check_not_podman(&engine).await?;
        }
        Ok(engine)
    }

    /// Records the engine, unless it already has a cluster of this name, which gatelab must never remove.
    async fn claim(&self, engine: &Engine) -> Result<()> {
        if let Some(node) = engine.nodes(&self.name).await?.first() {
            let error =
                Error::input(format!("a kind cluster named {} exists already, with the node {}", self.name, node.name));
            return Err(error.help(format!("pick another name, or run `kind delete cluster --name {}`", self.name)));
        }
        let claim = serde_json::json!(EngineRecord { schema: 1, engine: engine.endpoint.clone() });
        private::write(&self.engine_file(), claim.to_string())
    }
}
