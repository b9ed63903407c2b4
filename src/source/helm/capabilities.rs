//! What a chart is told that the cluster serves. Without it, charts write old versions or leave their routes out.

use crate::k8s::{ENVOY_GROUP, GATEWAY_GROUP};
use crate::stack::Version;

/// Gateway API's kinds, each with the minor release from which a version is served.
const GATEWAY_API: [(&str, &str, u64); 14] = [
    ("v1", "GatewayClass", 0),
    ("v1", "Gateway", 0),
    ("v1", "HTTPRoute", 0),
    ("v1", "GRPCRoute", 1),
    ("v1", "BackendTLSPolicy", 4),
    ("v1", "ListenerSet", 5),
    ("v1", "ReferenceGrant", 5),
    ("v1", "TLSRoute", 5),
    ("v1", "TCPRoute", 6),
    ("v1", "UDPRoute", 6),
    ("v1beta1", "GatewayClass", 0),
    ("v1beta1", "Gateway", 0),
    ("v1beta1", "HTTPRoute", 0),
    ("v1beta1", "ReferenceGrant", 0),
];

/// The versions of the kinds that have no `v1` yet.
const EARLIER: [(&str, &str); 5] = [
    ("v1alpha2", "GRPCRoute"),
    ("v1alpha2", "TLSRoute"),
    ("v1alpha2", "TCPRoute"),
    ("v1alpha2", "UDPRoute"),
    ("v1alpha3", "BackendTLSPolicy"),
];

const ENVOY_GATEWAY: [&str; 8] = [
    "Backend",
    "BackendTrafficPolicy",
    "ClientTrafficPolicy",
    "EnvoyExtensionPolicy",
    "EnvoyPatchPolicy",
    "EnvoyProxy",
    "HTTPRouteFilter",
    "SecurityPolicy",
];

/// Many charts refuse to render if their values ask for one of these and the cluster lacks it.
const OTHERS: [&str; 5] = [
    "cert-manager.io/v1/Certificate",
    "external-secrets.io/v1/ExternalSecret",
    "monitoring.coreos.com/v1/PodMonitor",
    "monitoring.coreos.com/v1/PrometheusRule",
    "monitoring.coreos.com/v1/ServiceMonitor",
];

/// Helm's `--api-versions` for a release of Gateway API, or for the newest.
pub fn api_versions(gateway_api: Option<&Version>) -> Vec<String> {
    let served =
        GATEWAY_API.iter().filter(|(_, _, since)| gateway_api.is_none_or(|release| release.minor() >= (1, *since)));
    let served: Vec<(&str, &str)> = served.map(|&(version, kind, _)| (version, kind)).collect();
    let earlier = EARLIER.iter().filter(|(_, kind)| !served.contains(&("v1", kind)));
    let kinds = served.iter().chain(earlier).map(|(version, kind)| format!("{GATEWAY_GROUP}/{version}/{kind}"));
    let kinds =
        kinds.chain(ENVOY_GATEWAY.map(|kind| format!("{ENVOY_GROUP}/v1alpha1/{kind}"))).chain(OTHERS.map(String::from));
    // Charts ask for a kind, or for just its group and version.
    let both = kinds.flat_map(|kind| [kind.rsplit_once('/').map_or("", |(version, _)| version).to_owned(), kind]);
    both.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
