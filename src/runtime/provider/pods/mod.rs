//! The code that clusters with a kubelet share. Backends and the controller are pods, reached by port-forward.

mod backends;
mod controller;
mod logs;
mod tunnel;

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, OnceLock};

use futures::future::try_join_all;
use serde_json::Value;

use super::PodRef;
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, ObjectRef};
use crate::runtime::cluster::Cluster;
use crate::runtime::cluster::watch::Mirror;
use crate::runtime::stream::Stream;
pub use backends::ECHO_IMAGE;

pub struct Pods {
    cluster: Cluster,
    backends: OnceLock<Mirror>,
    /// How often each controller pod had restarted when first seen. What happened before is not this run's finding.
    restarts: Mutex<HashMap<String, u64>>,
    /// Every pod runs on the API server's node.
    is_single_node: bool,
}

impl Pods {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, backends: OnceLock::new(), restarts: Mutex::default(), is_single_node: false }
    }

    pub fn on_single_node(self, is_single_node: bool) -> Self {
        Self { is_single_node, ..self }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub async fn connect(&self, pod: &PodRef, port: u16) -> io::Result<Stream> {
        tunnel::open(&self.cluster, pod, port).await
    }

    pub async fn remove_namespaces(&self, namespaces: &[String]) -> Result<()> {
        let namespaces: Vec<_> = namespaces.iter().map(|name| ObjectRef::new("v1", "Namespace", "", name)).collect();
        try_join_all(namespaces.iter().map(|namespace| self.cluster.delete(namespace))).await?;
        Ok(())
    }

    pub async fn pods(&self, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        Ok(self.cluster.list("v1", "Pod", namespace, selector).await?)
    }
}

/// Fails for a pod that waiting would not fix.
pub fn check_can_start(pod: &Value) -> Result<()> {
    const HOPELESS: [&str; 5] = [
        "ImagePullBackOff",
        "ErrImageNeverPull",
        "InvalidImageName",
        "CreateContainerConfigError",
        "RunContainerError",
    ];
    for container in pod.items("/status/containerStatuses") {
        let reason = container.text("/state/waiting/reason");
        if HOPELESS.contains(&reason) {
            let message = container.text("/state/waiting/message");
            return Err(Error::environment(format!("{} cannot start: {reason}: {message}", ObjectRef::of(pod))));
        }
    }
    Ok(())
}

/// What keeps these pods from being ready, for the message of a wait that ran out.
fn obstacles<'a>(pods: impl IntoIterator<Item = &'a Value>) -> String {
    let obstacles = pods.into_iter().filter_map(|pod| {
        let unmet = pod.items("/status/conditions").iter().filter(|condition| condition["status"] != "True");
        let message = unmet.map(|condition| condition.text("/message")).rfind(|message| !message.is_empty())?;
        Some(format!("; {}: {message}", pod.name()))
    });
    obstacles.collect()
}
