//! Empties and removes the namespaces that are deleted through the API server, as kube-controller-manager would.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::k8s::{Object, ObjectRef, field, is_ending};
use crate::runtime::cluster::watch::{Change, Kind};
use crate::runtime::cluster::{ApiError, ApiResult, Cluster};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

pub async fn finalize(cluster: Cluster) {
    let mut changes = cluster.watch(Kind::Namespace, "");
    let mut seen = HashSet::new();
    while let Some(change) = changes.next().await {
        if let Change::Put(namespace) = change
            && is_ending(&namespace)
            && seen.insert(namespace.text("/metadata/uid").to_owned())
        {
            tokio::spawn(remove(cluster.clone(), ObjectRef::of(&namespace)));
        }
    }
}

/// An object with a finalizer holds the namespace until its own controller lets go, as in any cluster.
async fn remove(cluster: Cluster, namespace: ObjectRef) {
    let mut pause = FIRST_PAUSE;
    while !try_to_remove(&cluster, &namespace).await.unwrap_or(false) {
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

async fn try_to_remove(cluster: &Cluster, id: &ObjectRef) -> ApiResult<bool> {
    let Some(mut namespace) = cluster.get(id).await?.filter(is_ending) else { return Ok(true) };
    let objects = contents(cluster, &id.name).await?;
    for object in &objects {
        delete(cluster, object).await?;
    }
    if objects.is_empty() {
        namespace["spec"]["finalizers"] = json!([]);
        let path = format!("{}/finalize", cluster.path(id).await?);
        cluster.request(Method::PUT, &path, Some(("application/json", &namespace))).await?;
    }
    Ok(objects.is_empty())
}

async fn contents(cluster: &Cluster, namespace: &str) -> ApiResult<Vec<Value>> {
    cluster.forget_discovery().await;
    let groups = cluster.read("/apis").await?;
    let mut objects = Vec::new();
    for group in Vec::from_iter([""].into_iter().chain(field::texts(&groups, "groups[].name"))) {
        let served = cluster.served(group).await?;
        for resource in Vec::from_iter(served.iter().filter(|it| it.namespaced).unique_by(|it| &it.kind)) {
            match cluster.list(&resource.api_version(), &resource.kind, namespace, "").await {
                // Some kinds, such as Binding, can only be created.
                Err(ApiError::Refused { code: 404 | 405, .. }) => {}
                listed => objects.extend(listed?),
            }
        }
    }
    Ok(objects)
}

/// Also takes off the finalizers that only kube-controller-manager would remove, such as a claim's protection.
async fn delete(cluster: &Cluster, object: &Value) -> ApiResult<()> {
    let is_built_in =
        |name: &&str| name.starts_with("kubernetes.io/") || ["foregroundDeletion", "orphan"].contains(name);
    let (built_in, others): (Vec<&str>, Vec<&str>) =
        field::texts(object, "metadata.finalizers[]").partition(is_built_in);
    let id = ObjectRef::of(object);
    if !built_in.is_empty() {
        let metadata = json!({"finalizers": others, "resourceVersion": object["metadata"]["resourceVersion"]});
        cluster.patch(&id, "", &json!({"metadata": metadata})).await?;
    }
    cluster.delete(&id).await.map(drop)
}
