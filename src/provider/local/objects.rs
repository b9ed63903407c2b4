//! The two chores of the absent controller-manager that gatelab needs: EndpointSlices, and emptying namespaces.

use std::collections::HashSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use crate::backend::Backend;
use crate::cluster::{ApiError, Cluster};
use crate::error::Result;
use crate::object::{ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP, ObjectRef};

const BUILT_IN_KINDS: [(&str, &str); 6] = [
    ("v1", "Service"),
    ("v1", "Secret"),
    ("v1", "ConfigMap"),
    ("v1", "ServiceAccount"),
    ("apps/v1", "Deployment"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
];

pub fn endpoint_slice(backend: &Backend, addresses: &[IpAddr]) -> Value {
    let ports = backend.ports.iter().map(|port| json!({"name": port.name, "port": port.protocol.target_port()}));
    let endpoints = addresses.iter().map(|address| json!({"addresses": [address], "conditions": {"ready": true}}));
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {
            "name": backend.name, "namespace": backend.namespace,
            "labels": {"kubernetes.io/service-name": backend.name},
        },
        "ports": ports.collect::<Vec<Value>>(),
        "endpoints": endpoints.collect::<Vec<Value>>(),
    })
}

pub async fn remove_namespace(cluster: &Cluster, name: &str) -> Result<()> {
    let namespace = ObjectRef::new("v1", "Namespace", "", name);
    if !cluster.delete(&namespace).await? {
        return Ok(());
    }
    let mut collections = Vec::new();
    for group in [GATEWAY_GROUP, GATEWAY_X_GROUP, ENVOY_GROUP] {
        let served = cluster.served(group).await?;
        let mut kinds = HashSet::new();
        let resources = served.iter().filter(|resource| resource.namespaced && kinds.insert(&resource.kind));
        collections.extend(resources.map(|resource| resource.collection(name)));
    }
    for (api_version, kind) in BUILT_IN_KINDS {
        collections.push(cluster.resource(api_version, kind).await?.collection(name));
    }
    for some in collections.chunks(4) {
        try_join_all(some.iter().map(|path| cluster.request(Method::DELETE, path, None))).await?;
    }
    let path = format!("{}/finalize", cluster.path(&namespace).await?);
    let finalized = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}});
    match cluster.request(Method::PUT, &path, Some(("application/json", &finalized))).await {
        Ok(_) | Err(ApiError::Refused { code: 404, .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
