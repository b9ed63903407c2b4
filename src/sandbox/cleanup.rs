//! Takes users' manifests off a sandbox that stays. It goes by a label, so it also clears what a killed run left.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value, json};

use super::AT_ONCE;
use crate::analysis::envoy_gateway::class;
use crate::model::backend::{BACKEND_LABEL, secret_name};
use crate::model::error::Result;
use crate::model::k8s::{CHECKED_GROUPS, Object, ObjectRef};
use crate::runtime::cluster::Cluster;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::{PROXY_SELECTOR, Provider};
use crate::sandbox::Sandbox;
use crate::sandbox::proxies::serves;

pub(super) const LABEL: &str = "gatelab/manifests";

/// The annotation, on a namespace that was there before, with the values that its labels had. Null stands for none.
pub(super) const EARLIER_LABELS: &str = "gatelab/earlier-labels";

const LIMIT: Duration = Duration::from_secs(120);

pub fn remove_manifests(sandbox: &Sandbox) -> impl Future<Output = Result<()>> + Send + use<> {
    let namespace = &sandbox.sync.marker.namespace;
    let own_class = class::gateway_class(&sandbox.class, &sandbox.controller_name(), namespace, &sandbox.owner);
    remove(sandbox.cluster.clone(), sandbox.provider.clone(), own_class)
}

async fn remove(cluster: Cluster, provider: Arc<dyn Provider>, own_class: Value) -> Result<()> {
    let mut objects = Vec::new();
    for group in CHECKED_GROUPS {
        let mut kinds = HashSet::new();
        for resource in cluster.served(group).await?.iter().filter(|resource| kinds.insert(&resource.kind)) {
            objects.extend(cluster.list(group, &resource.kind, "", LABEL).await?);
        }
    }
    // The controller removes a Gateway's proxy only while the class and its settings are still there.
    let (classes, others): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| ["GatewayClass", "EnvoyProxy"].contains(&object.kind()));
    let (gateways, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|object| object.kind() == "Gateway");
    delete(&cluster, &gateways).await?;
    delete(&cluster, &others).await?;
    let deadline = Deadline::new(Duration::from_secs(20));
    let is_theirs = |proxy: &Value| gateways.iter().any(|gateway| serves(proxy, gateway));
    // In GatewayNamespace mode a proxy is its Gateway's dependent, and is left to a garbage collector, which the local
    // provider lacks.
    if !gateways.is_empty() {
        for (api_version, kind) in [("apps/v1", "Deployment"), ("v1", "Service")] {
            let mut parts = cluster.list(api_version, kind, "", PROXY_SELECTOR).await?;
            parts.retain(|part| is_theirs(part) && part.text("/metadata/ownerReferences/0/kind") == "Gateway");
            delete(&cluster, &parts).await?;
        }
    }
    while cluster.list("apps/v1", "Deployment", "", PROXY_SELECTOR).await?.iter().any(is_theirs)
        && deadline.again().await
    {}

    let (replaced, classes): (Vec<_>, Vec<_>) = classes
        .into_iter()
        .partition(|class| ObjectRef::of(class).to_string() == ObjectRef::of(&own_class).to_string());
    if !replaced.is_empty() {
        cluster.apply(&own_class).await?;
    }
    let deadline = Deadline::new(LIMIT);
    for class in classes.iter().map(ObjectRef::of) {
        while cluster.delete(&class).await? {
            deadline.wait_for(format!("{class} to go")).await?;
        }
    }

    restore_labels(&cluster).await?;
    let namespaces = cluster.list("v1", "Namespace", "", LABEL).await?;
    let namespaces: Vec<String> = namespaces.iter().map(|namespace| namespace.name().into()).collect();
    let mut standing = Vec::new();
    for kind in ["Secret", "ConfigMap", "Service"] {
        let objects = cluster.list("v1", kind, "", LABEL).await?.into_iter();
        standing.extend(objects.filter(|object| !namespaces.iter().any(|namespace| namespace == object.namespace())));
    }
    let services = standing.iter().filter(|object| object.kind() == "Service");
    let services: HashSet<(&str, &str)> = services.map(|service| (service.namespace(), service.name())).collect();
    let mut parts = Vec::new();
    for (api_version, kind, label) in
        [("discovery.k8s.io/v1", "EndpointSlice", "kubernetes.io/service-name"), ("v1", "Pod", BACKEND_LABEL)]
    {
        let owned = |part: &Value| services.contains(&(part.namespace(), part["metadata"]["labels"][label].text("")));
        parts.extend(cluster.list(api_version, kind, "", label).await?.into_iter().filter(owned));
    }
    if provider.abilities().pods {
        let certificate = |&(namespace, name): &(&str, &str)| {
            let metadata = json!({"name": secret_name(name), "namespace": namespace});
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
        };
        parts.extend(services.iter().map(certificate));
    }
    // The Services go last, since it is by their label that a later clean-up would find the rest.
    delete(&cluster, &parts).await?;
    delete(&cluster, &standing).await?;
    provider.remove_namespaces(&namespaces).await
}

pub(super) fn earlier_labels(namespace: &Value) -> Option<Map<String, Value>> {
    serde_json::from_str(namespace["metadata"]["annotations"][EARLIER_LABELS].as_str()?).ok()
}

async fn restore_labels(cluster: &Cluster) -> Result<()> {
    for namespace in cluster.list("v1", "Namespace", "", "").await? {
        if let Some(labels) = earlier_labels(&namespace) {
            let patch = json!({"metadata": {"labels": labels, "annotations": {EARLIER_LABELS: null}}});
            cluster.patch(&ObjectRef::of(&namespace), "", &patch).await?;
        }
    }
    Ok(())
}

async fn delete(cluster: &Cluster, objects: &[Value]) -> Result<()> {
    let ids: Vec<ObjectRef> = objects.iter().map(ObjectRef::of).collect();
    let deletions: Vec<_> = ids.iter().map(|id| cluster.delete(id)).collect();
    Ok(stream::iter(deletions).buffer_unordered(AT_ONCE).map_ok(drop).try_collect().await?)
}
