//! What a chart is told that the cluster serves. Without it, charts write old versions or leave their routes out.

use std::ops::Range;

use itertools::Itertools;

use crate::model::k8s::{ENVOY_GROUP, ENVOY_KINDS, GATEWAY_GROUP};
use crate::model::stack::Version;

/// Gateway API's kinds, each with the minor releases whose experimental channel serves a version.
const GATEWAY_API: [(&str, &str, Range<u64>); 9] = [
    ("v1", "GatewayClass Gateway HTTPRoute", 0..u64::MAX),
    ("v1", "GRPCRoute", 1..u64::MAX),
    ("v1", "BackendTLSPolicy", 4..u64::MAX),
    ("v1", "ListenerSet ReferenceGrant TLSRoute", 5..u64::MAX),
    ("v1", "TCPRoute UDPRoute", 6..u64::MAX),
    ("v1beta1", "GatewayClass Gateway HTTPRoute ReferenceGrant", 0..u64::MAX),
    ("v1alpha2", "TLSRoute TCPRoute UDPRoute", 0..u64::MAX),
    ("v1alpha3", "BackendTLSPolicy", 1..4),
    ("v1alpha3", "TLSRoute", 4..u64::MAX),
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
    let minor = gateway_api.map_or(u64::MAX - 1, |release| release.minor().1);
    let mut kinds = Vec::from(OTHERS.map(String::from));
    kinds.extend(ENVOY_KINDS.map(|kind| format!("{ENVOY_GROUP}/v1alpha1/{kind}")));
    for (version, names, releases) in &GATEWAY_API {
        if releases.contains(&minor) {
            kinds.extend(names.split(' ').map(|kind| format!("{GATEWAY_GROUP}/{version}/{kind}")));
        }
    }
    // Charts ask for a kind, or for just its group and version.
    let versions = kinds.iter().map(|kind| kind.rsplit_once('/').map_or("", |(version, _)| version));
    versions.chain(kinds.iter().map(String::as_str)).sorted().dedup().map(String::from).collect()
}
