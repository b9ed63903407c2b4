//! Facts about Kubernetes kinds. A scenario is validated before there is a cluster whose discovery API could give them.

use crate::model::k8s::{ENVOY_GROUP, ENVOY_KINDS, GATEWAY_GROUP, GATEWAY_X_GROUP};

/// The kinds that a step can name without the scenario having a manifest of that kind.
const KNOWN: [(&str, &[&str]); 7] = [
    (
        GATEWAY_GROUP,
        &[
            "GatewayClass",
            "Gateway",
            "ListenerSet",
            "HTTPRoute",
            "GRPCRoute",
            "TLSRoute",
            "TCPRoute",
            "UDPRoute",
            "ReferenceGrant",
            "BackendTLSPolicy",
        ],
    ),
    (GATEWAY_X_GROUP, &["XListenerSet", "XBackendTrafficPolicy", "XBackend", "XMesh"]),
    (ENVOY_GROUP, &ENVOY_KINDS),
    ("v1", &["Namespace", "Service", "Secret", "ConfigMap", "ServiceAccount", "Pod"]),
    ("apps/v1", &["Deployment", "DaemonSet"]),
    ("discovery.k8s.io/v1", &["EndpointSlice"]),
    ("apiextensions.k8s.io/v1", &["CustomResourceDefinition"]),
];

/// Each known kind with its `apiVersion`.
pub fn known() -> impl Iterator<Item = (&'static str, &'static str)> {
    KNOWN.iter().flat_map(|(api_version, kinds)| kinds.iter().map(|kind| (*kind, *api_version)))
}

pub fn is_cluster_wide(kind: &str) -> bool {
    ["Namespace", "Node", "PersistentVolume", "CustomResourceDefinition", "APIService", "XMesh"].contains(&kind)
        || ["Cluster", "Validating", "Mutating"].iter().any(|start| kind.starts_with(start))
        || kind.ends_with("Class")
}

/// The kinds that run pods.
pub const WORKLOADS: [&str; 7] = ["Pod", "Deployment", "DaemonSet", "StatefulSet", "ReplicaSet", "Job", "CronJob"];
