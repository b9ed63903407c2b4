//! Moves images from the engine into the nodes, so that a second cluster pulls nothing.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::try_join_all;
use futures::stream;
use indicatif::ProgressBar;
use tokio::sync::Mutex;

use super::engine::Engine;
use crate::error::{Error, Result};
use crate::fetch::bars;
use crate::provider::pods::ECHO_IMAGE;
use crate::stack::Stack;

/// Rootless engines use another snapshotter. `kind load` would import every platform, and fails where the engine
/// holds only its own.
const IMPORT: &str = r#"
until ctr version > /dev/null 2>&1; do sleep 0.2; done
snapshotter=$(sed -n 's/^ *snapshotter = "\(.*\)"/\1/p' /etc/containerd/config.toml | head -n 1)
exec ctr --namespace k8s.io images import --snapshotter "${snapshotter:-overlayfs}" -
"#;

/// What a stack's pods run, in the order in which they are needed.
pub fn of_stack(stack: &Stack) -> Vec<String> {
    let release = &stack.envoy_gateway;
    let images =
        [format!("docker.io/envoyproxy/gateway:{}", release.version), release.envoy_image(), ECHO_IMAGE.into()];
    if stack.controller { images.into() } else { Vec::new() }
}

/// Pulls the image unless the engine has it.
pub async fn provide(engine: &Engine, image: &str, offline: bool) -> Result<()> {
    if engine.has(image).await? {
        return Ok(());
    }
    if offline {
        return Err(absent(image));
    }
    tracing::debug!(image, "pulling");
    let bar = bars().add(ProgressBar::new_spinner().with_message(format!("pulling {image}")));
    bar.enable_steady_tick(Duration::from_millis(120));
    engine.pull(image).await
}

pub fn absent(image: &str) -> Error {
    Error::environment(format!("the Docker engine lacks the image {image}, and gatelab is offline"))
        .help(format!("run `docker pull {image}` where there is a network, or leave out --offline"))
}

pub struct Images {
    engine: Engine,
    cluster: String,
    offline: bool,
    loaded: Mutex<HashSet<String>>,
}

impl Images {
    pub fn new(engine: Engine, cluster: &str, offline: bool) -> Self {
        Self { engine, cluster: cluster.into(), offline, loaded: Mutex::default() }
    }

    /// Returns once every node that runs ordinary pods has the images.
    pub async fn load(&self, images: &[String]) -> Result<()> {
        let mut loaded = self.loaded.lock().await;
        if images.iter().any(|image| !loaded.contains(image)) {
            let mut nodes = self.engine.nodes(&self.cluster).await?;
            nodes.retain(|node| node.role != "external-load-balancer");
            try_join_all(nodes.iter().map(|node| self.load_into(&node.name, images))).await?;
            loaded.extend(images.iter().cloned());
        }
        Ok(())
    }

    async fn load_into(&self, node: &str, images: &[String]) -> Result<()> {
        let held = self.engine.shell(node, "ctr --namespace k8s.io images list --quiet", stream::empty()).await;
        let held = held.unwrap_or_default();
        let mut missing: Vec<&str> = images.iter().map(String::as_str).collect();
        missing.retain(|image| held.lines().all(|line| line != *image));
        if missing.is_empty() {
            return Ok(());
        }
        for image in &missing {
            provide(&self.engine, image, self.offline).await?;
        }
        let imported = self.engine.shell(node, IMPORT, self.engine.export(&missing)).await;
        imported.map_err(|error| Error::environment(format!("cannot load {}: {error}", missing.join(", "))))?;
        tracing::debug!(?missing, node, "loaded");
        Ok(())
    }
}
