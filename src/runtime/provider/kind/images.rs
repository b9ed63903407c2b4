//! Moves images from the engine into the nodes, so that a second cluster pulls nothing.

use std::collections::HashSet;

use backon::Retryable;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{Stream, stream};
use tokio::sync::Mutex;

use super::engine::Engine;
use crate::fetch::{backoff, progress};
use crate::model::error::{Error, Result};
use crate::model::stack::Stack;

/// Waits for a node's containerd. Rootless engines and ZFS have it use another snapshotter than overlayfs.
const FIND_SNAPSHOTTER: &str = r#"
until ctr version > /dev/null 2>&1; do sleep 0.2; done
snapshotter=$(sed -n 's/^ *snapshotter = "\(.*\)"/\1/p' /etc/containerd/config.toml | head -n 1)
"#;

/// containerd 2 unpacks for other snapshotters only with `--local`. `kind load` would import every platform, and fails
/// where the engine holds only its own.
const IMPORT: &str = r#"
ctr --namespace k8s.io images import --local --snapshotter "${snapshotter:-overlayfs}" - && exit
# The engine reports the failure only once the rest of the archive has been read.
cat > /dev/null
exit 1
"#;

/// ctr has no command that only unpacks.
const UNPACK: &str = r#"
for image in $images; do
  folder=$(mktemp -d)
  ctr --namespace k8s.io images mount --snapshotter "${snapshotter:-overlayfs}" "$image" "$folder"
  ctr --namespace k8s.io images unmount --snapshotter "${snapshotter:-overlayfs}" --rm "$folder"
done
"#;

pub async fn import(engine: &Engine, node: &str, archive: impl Stream<Item = Result<Bytes>> + Send) -> Result<()> {
    engine.shell(node, &format!("{FIND_SNAPSHOTTER}{IMPORT}"), archive).await.map(drop)
}

/// Unpacks images that a node already holds, so that the first pod of each does not have to wait for that.
pub async fn unpack(engine: &Engine, node: &str, images: &[String]) {
    let script = format!("images='{}'{FIND_SNAPSHOTTER}{UNPACK}", images.join(" "));
    if let Err(error) = engine.shell(node, &script, stream::empty()).await {
        tracing::debug!("the images were not unpacked: {error}");
    }
}

pub fn controller(stack: &Stack) -> String {
    format!("docker.io/envoyproxy/gateway:{}", stack.envoy_gateway.version)
}

/// The images of the controller and its proxies.
pub fn of_stack(stack: &Stack) -> Vec<String> {
    if stack.controller { vec![controller(stack), stack.envoy_gateway.envoy_image()] } else { Vec::new() }
}

/// Pulls the image unless the engine has it.
pub async fn provide(engine: &Engine, image: &str, offline: bool) -> Result<()> {
    if engine.has(image).await? {
        return Ok(());
    }
    if offline {
        return Err(absent(image));
    }
    let _spinner = progress::spinner(format!("pulling {image}"));
    (|| engine.pull(image)).retry(backoff()).await
}

pub fn absent(image: &str) -> Error {
    Error::environment(format!("the Docker engine lacks the image {image}, and gatelab is offline"))
        .help(format!("run `docker pull {image}` where there is a network, or leave out --offline"))
}

/// The loader of one cluster's images.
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
        // If the node cannot list its images, all of them are copied.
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
        let Err(error) = import(&self.engine, node, self.engine.export(&missing)).await else {
            tracing::debug!(?missing, node, "loaded");
            return Ok(());
        };
        // A failed import can leave records without their layers, which the kubelet would take for whole images.
        let forget = format!("ctr --namespace k8s.io images remove --sync {}", missing.join(" "));
        self.engine.shell(node, &forget, stream::empty()).await?;
        let failed = format!("cannot copy {} into {node}: {}", missing.join(", "), error.message);
        if self.offline {
            return Err(Error::environment(failed).help("without --offline, the node pulls them itself"));
        }
        tracing::debug!("{failed}");
        let pulled = try_join_all(missing.iter().map(|image| self.pull_in(node, image))).await;
        pulled.map(drop).map_err(|error| Error::environment(format!("{failed}\nnor can it pull them: {error}")))
    }

    /// This is the fallback, because Docker's containerd image store can export an image without some of its layers.
    async fn pull_in(&self, node: &str, image: &str) -> Result<String> {
        let _spinner = progress::spinner(format!("pulling {image} in {node}, as it could not be copied there"));
        let script = format!("crictl pull {image}");
        (|| self.engine.shell(node, &script, stream::empty())).retry(backoff()).await
    }
}
