//! Finding a Gateway's proxies among the Deployments, Pods and Services that the controller makes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Proxy;
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef, field, is_ending, is_ready};
use crate::model::message::Request;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::watch::{Kind, Mirror};
use crate::runtime::cluster::{ApiError, Cluster};
use crate::runtime::provider::{Log, PROXY_SELECTOR, PodRef, Provider, log_end};
use crate::runtime::traffic::Connection;

const OWNING: &str = "gateway.envoyproxy.io/owning-gateway";

pub struct Proxies {
    cluster: Cluster,
    provider: Arc<dyn Provider>,
    deployments: Mirror,
    pods: Mirror,
    services: Arc<Mirror>,
}

/// Whether a proxy's object belongs to the Gateway. With `mergeGateways`, its labels name the GatewayClass instead.
pub fn serves(object: &Value, gateway: &Value) -> bool {
    let label = |suffix: &str| object["metadata"]["labels"][format!("{OWNING}{suffix}")].as_str();
    match label("-name") {
        Some(name) => name == gateway.name() && label("-namespace") == Some(gateway.namespace()),
        None => label("class") == Some(gateway.text("/spec/gatewayClassName")),
    }
}

/// Whether only pods of the Deployment's current template are left. A paused Deployment counts as rolled out, because
/// its old pods are kept on purpose.
fn has_rolled_out(deployment: &Value) -> bool {
    if deployment["spec"]["paused"] == true {
        return true;
    }
    let status = &deployment["status"];
    let wanted = &deployment["spec"]["replicas"];
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
}

/// The request of a running pod's readiness probe, if nothing else decides whether the pod is ready.
fn plain_readiness_probe(pod: &Value) -> Option<Request> {
    let [container] = pod.items("/spec/containers") else { return None };
    let probe = &container["readinessProbe"]["httpGet"];
    let others = [&container["startupProbe"], &pod["spec"]["readinessGates"], &pod["spec"]["initContainers"]];
    let is_plain = others.into_iter().chain([&probe["host"], &probe["httpHeaders"]]).all(Value::is_null);
    let port = field::port(&probe["port"])?;
    (is_plain && probe["scheme"] == "HTTP" && pod["status"]["phase"] == "Running")
        .then(|| Request::get("localhost", port, probe.text("/path")))
}

/// The first message in a pod's status: its own, then a waiting container's, then a condition's.
fn status_message(pod: &Value) -> Option<&str> {
    let waiting = pod.items("/status/containerStatuses").iter().map(|status| status.text("/state/waiting/message"));
    let conditions = pod.items("/status/conditions").iter().map(|condition| condition.text("/message"));
    std::iter::once(pod.text("/status/message")).chain(waiting).chain(conditions).find(|text| !text.is_empty())
}

impl Proxies {
    pub fn new(cluster: &Cluster, provider: Arc<dyn Provider>) -> Self {
        Self {
            cluster: cluster.clone(),
            provider,
            deployments: Mirror::new(cluster, Kind::Deployment, PROXY_SELECTOR),
            pods: Mirror::new(cluster, Kind::Pod, PROXY_SELECTOR),
            services: Arc::new(Mirror::new(cluster, Kind::Service, PROXY_SELECTOR)),
        }
    }

    fn pods_of(&self, gateway: &Value) -> Vec<Arc<Value>> {
        self.pods.find(|pod| serves(pod, gateway) && !is_ending(pod))
    }

    /// A Gateway's proxies, or none while any of them is starting or being replaced.
    pub fn of(&self, gateway: &Value) -> Vec<Proxy> {
        let pods = self.pods_of(gateway);
        let rolling = self.deployments.find(|deployment| serves(deployment, gateway) && !has_rolled_out(deployment));
        if !rolling.is_empty() || !pods.iter().all(|pod| is_ready(pod)) {
            return Vec::new();
        }
        pods.iter().map(|pod| self.proxy(pod)).collect()
    }

    fn proxy(&self, pod: &Value) -> Proxy {
        Proxy {
            pod: PodRef::of(pod),
            moved_ports: BTreeMap::new(),
            labels: pod["metadata"]["labels"].clone(),
            provider: self.provider.clone(),
            services: self.services.clone(),
        }
    }

    /// A Gateway's first and only proxy, if it passes its readiness probe and `of` does not have it yet. The kubelet
    /// takes a second more to find that out, and the Gateway's status and the proxy's Service follow the kubelet.
    pub async fn ahead_of_status(&self, gateway: &Value) -> Option<Proxy> {
        let deployment = self.deployments.find(|it| serves(it, gateway)).into_iter().exactly_one().ok()?;
        let pod = self.pods_of(gateway).into_iter().exactly_one().ok()?;
        let is_first = deployment["metadata"]["generation"] == 1 && deployment["spec"]["replicas"] == 1;
        let probe = plain_readiness_probe(&pod).filter(|_| is_first && self.of(gateway).is_empty())?;
        let proxy = self.proxy(&pod);
        if !is_ready(&pod) {
            let mut connection = Connection::open(proxy.dial(probe.port).await.ok()?, &probe).await.ok()?;
            connection.send(&probe).await.ok().filter(|reply| reply.status == Some(200))?;
        }
        Some(proxy)
    }

    pub fn has(&self, pod: &PodRef) -> bool {
        !self.pods.find(|own| PodRef::of(own) == *pod).is_empty()
    }

    pub(super) fn is_deployed(&self, gateway: &Value) -> bool {
        !self.deployments.find(|deployment| serves(deployment, gateway)).is_empty() || !self.pods_of(gateway).is_empty()
    }

    /// Why a Gateway's pods are not ready, from their status or else their log.
    pub(super) async fn why_unready(&self, gateway: &Value) -> String {
        let Some(pod) = self.pods_of(gateway).into_iter().find(|pod| !is_ready(pod)) else {
            return "no proxy runs for the Gateway".into();
        };
        let log = self.provider.log(&Log::Proxy(PodRef::of(&pod))).await.unwrap_or_default();
        match status_message(&pod) {
            Some(message) => format!("the proxy is not ready: {message}"),
            None => format!("the proxy is not ready: {}", log_end(&log)),
        }
    }

    /// Pauses the proxies' Deployments, so that a new controller does not replace the running pods.
    pub async fn pause_rollout(&self) -> Result<()> {
        self.patch_deployments(&json!({"spec": {"paused": true}}), |_| true).await.map(drop)
    }

    /// Replaces every proxy with a fresh one. One that never becomes ready is left for `sync` to report.
    pub async fn restart(&self, limit: Duration) -> Result<()> {
        self.restart_some(limit, |_| true).await
    }

    /// Like `restart`, but only for the Deployments that `is_wanted` selects.
    pub async fn restart_some(&self, limit: Duration, is_wanted: impl Fn(&Value) -> bool) -> Result<()> {
        let annotations = json!({"kubectl.kubernetes.io/restartedAt": jiff::Timestamp::now()});
        let patch = json!({"spec": {"paused": false, "template": {"metadata": {"annotations": annotations}}}});
        let deadline = Deadline::new(limit);
        for patched in self.patch_deployments(&patch, is_wanted).await? {
            let generation = |deployment: &Value| deployment["metadata"]["generation"].as_u64();
            let pending = |deployment: &Value| {
                deployment["metadata"]["uid"] == patched["metadata"]["uid"]
                    && (generation(deployment) < generation(&patched) || !has_rolled_out(deployment))
            };
            while !self.deployments.find(pending).is_empty() && deadline.again().await {}
        }
        Ok(())
    }

    async fn patch_deployments(&self, patch: &Value, is_wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let deployments = self.cluster.list("apps/v1", "Deployment", "", PROXY_SELECTOR).await?;
        let mut patched = Vec::new();
        for deployment in deployments.into_iter().filter(is_wanted) {
            match self.cluster.patch(&ObjectRef::of(&deployment), "", patch).await {
                Err(ApiError::Refused { code: 404, .. }) => {}
                other => patched.push(other?),
            }
        }
        Ok(patched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gatelab_probes_a_pod_only_if_that_probe_alone_makes_it_ready() {
        let probe = json!({"httpGet": {"path": "/ready", "port": 19003, "scheme": "HTTP"}});
        let pod = json!({"spec": {"containers": [{"readinessProbe": probe}]}, "status": {"phase": "Running"}});
        assert_eq!(plain_readiness_probe(&pod).map(|request| request.port), Some(19003));
        for (path, value) in [
            ("status.phase", json!("Pending")),
            ("spec.readinessGates", json!([{"conditionType": "registered"}])),
            ("spec.containers", json!([{"readinessProbe": probe}, {"name": "sidecar"}])),
            ("spec.containers", json!([{"readinessProbe": probe, "startupProbe": probe}])),
            ("spec.containers", json!([{"readinessProbe": {"exec": {"command": ["false"]}}}])),
        ] {
            let mut other = pod.clone();
            field::set(&mut other, path, value);
            assert!(plain_readiness_probe(&other).is_none(), "{other}");
        }
    }
}
