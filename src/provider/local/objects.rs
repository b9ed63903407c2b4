//! The two chores of the absent controller-manager that gatelab needs: EndpointSlices, and emptying namespaces.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};

use crate::backend::Backend;
use crate::cluster::{ApiError, Cluster};
use crate::error::Result;
use crate::object::ObjectRef;

/// The groups whose kinds etcd files under no group.
const BUILT_IN: [&str; 8] = [
    "",
    "apps",
    "discovery.k8s.io",
    "policy",
    "autoscaling",
    "batch",
    "rbac.authorization.k8s.io",
    "networking.k8s.io",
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

/// `keys` are etcd's, such as `/registry/[GROUP/]PLURAL/NAMESPACE/NAME`. They say which few of some sixty kinds have
/// anything to delete.
pub async fn remove_namespace(cluster: &Cluster, name: &str, keys: &[String]) -> Result<()> {
    let namespace = ObjectRef::new("v1", "Namespace", "", name);
    if !cluster.delete(&namespace).await? {
        return Ok(());
    }
    let mut collections = BTreeSet::new();
    for key in keys {
        let (groups, plural) = match key.split('/').collect::<Vec<&str>>()[..] {
            [_, _, "services", "specs", home, _] if home == name => (vec![""], "services"),
            [_, _, group, plural, home, _] if home == name => (vec![group], plural),
            [_, _, plural, home, _] if home == name => (BUILT_IN.to_vec(), plural),
            _ => continue,
        };
        for group in groups {
            let served = cluster.served(group).await?;
            if let Some(resource) = served.iter().find(|resource| resource.namespaced && resource.plural == plural) {
                collections.insert(resource.collection(name));
                break;
            }
        }
    }
    try_join_all(collections.iter().map(|path| cluster.request(Method::DELETE, path, None))).await?;
    let path = format!("{}/finalize", cluster.path(&namespace).await?);
    let finalized = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}});
    match cluster.request(Method::PUT, &path, Some(("application/json", &finalized))).await {
        Ok(_) | Err(ApiError::Refused { code: 404, .. }) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
