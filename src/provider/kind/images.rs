//! Moves images from the engine into the nodes, so that a second cluster pulls nothing.

use std::collections::HashSet;

use futures::future::try_join_all;
use futures::stream;
use tokio::sync::Mutex;

use super::engine::Engine;
use crate::error::{Error, Result};
use crate::stack::Stack;

/// Rootless engines use another snapshotter. `kind load` would import every platform, and fails where the engine
/// holds only its own.
const IMPORT: &str = r#"
until ctr version > /dev/null 2>&1; do sleep 0.2; done
snapshotter=$(sed -n 's/^ *snapshotter = "\(.*\)"/\1/p' /etc/containerd/config.toml | head -n 1)
exec ctr --namespace k8s.io images import --snapshotter "${snapshotter:-overlayfs}" -
"#;

/// The controller's image, which also runs beside each proxy, and then Envoy's.
pub fn of_controller(stack: &Stack) -> [String; 2] {
    let release = &stack.envoy_gateway;
    [
        format!("docker.io/envoyproxy/gateway:{}", release.version),
        format!("docker.io/envoyproxy/envoy:distroless-{}", release.envoy),
    ]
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

    /// Returns once every node that runs ordinary pods has the image.
    pub async fn load(&self, image: &str) -> Result<()> {
        let mut loaded = self.loaded.lock().await;
        if !loaded.contains(image) {
            let mut nodes = self.engine.nodes(&self.cluster).await?;
            nodes.retain(|node| node.role != "external-load-balancer");
            try_join_all(nodes.iter().map(|node| self.load_into(&node.name, image))).await?;
            loaded.insert(image.into());
        }
        Ok(())
    }

    async fn load_into(&self, node: &str, image: &str) -> Result<()> {
        let held = self.engine.shell(node, "ctr --namespace k8s.io images list --quiet", stream::empty()).await;
        if held.is_ok_and(|held| held.lines().any(|line| line == image)) {
            return Ok(());
        }
        self.engine.provide(image, self.offline).await?;
        let imported = self.engine.shell(node, IMPORT, self.engine.export(image)).await;
        imported.map_err(|error| Error::environment(format!("cannot load the image {image}: {error}")))?;
        tracing::debug!(image, node, "loaded");
        Ok(())
    }
}
