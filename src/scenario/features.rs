//! The features that `needs` can name, and whether a stack has them.

use serde_json::Value;

use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP, Object};
use crate::model::stack::Stack;

/// These two features depend on the provider, and not on a CRD.
pub const PODS: &str = "Pods";
pub const STAND_IN_SERVERS: &str = "StandInServers";

#[derive(Debug)]
pub struct Feature {
    pub name: &'static str,
    /// The kind that provides the feature. It is empty for a feature of the provider.
    kind: &'static str,
    /// The field that its CRD must have, as `a.b`, or `a.b=value` for one of an enum's values.
    field: &'static str,
    controller: Releases,
}

/// The minor releases of Envoy Gateway v1 that have a feature.
#[derive(Debug)]
enum Releases {
    Since(u64),
    Only(u64),
    None,
}

const fn feature(name: &'static str, kind: &'static str, field: &'static str, controller: Releases) -> Feature {
    Feature { name, kind, field, controller }
}

use Releases::{Only, Since};
const ALL: Releases = Since(0);
const NONE: Releases = Releases::None;

/// Upstream's names, from Gateway API's conformance suite, and then gatelab's own. A release counts from when its code
/// has the feature, which can be before its conformance report claims it.
#[rustfmt::skip]
static FEATURES: &[Feature] = &[
    feature("Gateway", "Gateway", "", ALL),
    feature("GatewayPort8080", "Gateway", "", ALL),
    feature("GatewayStaticAddresses", "Gateway", "spec.addresses", Since(8)),
    feature("GatewayAddressEmpty", "Gateway", "spec.addresses", Since(5)),
    feature("GatewayHTTPListenerIsolation", "Gateway", "", ALL),
    feature("GatewayHTTPSListenerDetectMisdirectedRequests", "Gateway", "", NONE),
    feature("GatewayInfrastructurePropagation", "Gateway", "spec.infrastructure", ALL),
    feature("GatewayBackendClientCertificate", "Gateway", "spec.tls.backend", Since(8)),
    feature("GatewayFrontendClientCertificateValidation", "Gateway", "spec.tls.frontend", Since(8)),
    feature("GatewayFrontendClientCertificateValidationInsecureFallback", "Gateway", "spec.tls.frontend", Since(8)),
    feature("ListenerSet", "ListenerSet", "", Since(8)),
    feature("ReferenceGrant", "ReferenceGrant", "", ALL),
    feature("BackendTLSPolicy", "BackendTLSPolicy", "", ALL),
    feature("BackendTLSPolicySANValidation", "BackendTLSPolicy", "spec.validation.subjectAltNames", Since(6)),
    feature("HTTPRoute", "HTTPRoute", "", ALL),
    feature("HTTPRouteDestinationPortMatching", "HTTPRoute", "spec.parentRefs.port", ALL),
    feature("HTTPRouteParentRefPort", "HTTPRoute", "spec.parentRefs.port", ALL),
    feature("HTTPRouteNamedRouteRule", "HTTPRoute", "spec.rules.name", ALL),
    feature("HTTPRouteQueryParamMatching", "HTTPRoute", "", ALL),
    feature("HTTPRouteMethodMatching", "HTTPRoute", "", ALL),
    feature("HTTPRouteBackendRequestHeaderModification", "HTTPRoute", "", ALL),
    feature("HTTPRouteResponseHeaderModification", "HTTPRoute", "", ALL),
    feature("HTTPRoutePortRedirect", "HTTPRoute", "", ALL),
    feature("HTTPRouteSchemeRedirect", "HTTPRoute", "", ALL),
    feature("HTTPRoutePathRedirect", "HTTPRoute", "", ALL),
    feature("HTTPRoute303RedirectStatusCode", "HTTPRoute", "spec.rules.filters.requestRedirect.statusCode=303", Since(8)),
    feature("HTTPRoute307RedirectStatusCode", "HTTPRoute", "spec.rules.filters.requestRedirect.statusCode=307", Since(8)),
    feature("HTTPRoute308RedirectStatusCode", "HTTPRoute", "spec.rules.filters.requestRedirect.statusCode=308", Since(8)),
    feature("HTTPRouteHostRewrite", "HTTPRoute", "", ALL),
    feature("HTTPRoutePathRewrite", "HTTPRoute", "", ALL),
    feature("HTTPRouteRequestMirror", "HTTPRoute", "", ALL),
    feature("HTTPRouteRequestMultipleMirrors", "HTTPRoute", "", ALL),
    feature("HTTPRouteRequestPercentageMirror", "HTTPRoute", "spec.rules.filters.requestMirror.percent", Since(4)),
    feature("HTTPRouteRequestTimeout", "HTTPRoute", "spec.rules.timeouts.request", ALL),
    feature("HTTPRouteBackendTimeout", "HTTPRoute", "spec.rules.timeouts.backendRequest", ALL),
    feature("HTTPRouteBackendProtocolH2C", "HTTPRoute", "", ALL),
    feature("HTTPRouteBackendProtocolWebSocket", "HTTPRoute", "", ALL),
    feature("HTTPRouteCORS", "HTTPRoute", "spec.rules.filters.cors", Since(4)),
    feature("HTTPRouteRetry", "HTTPRoute", "spec.rules.retry", Since(3)),
    feature("HTTPRouteRetryBackendTimeout", "HTTPRoute", "spec.rules.retry", Since(3)),
    feature("HTTPRouteRetryConnectionError", "HTTPRoute", "spec.rules.retry", Since(3)),
    feature("GRPCRoute", "GRPCRoute", "", ALL),
    feature("GRPCRouteNamedRouteRule", "GRPCRoute", "spec.rules.name", ALL),
    feature("TLSRoute", "TLSRoute", "", ALL),
    feature("TLSRouteModeTerminate", "TLSRoute", "", Since(8)),
    feature("TLSRouteModeMixed", "TLSRoute", "", Since(8)),
    feature("TCPRoute", "TCPRoute", "", ALL),
    feature("UDPRoute", "UDPRoute", "", ALL),
    feature("Mesh", "HTTPRoute", "", NONE),
    feature("MeshClusterIPMatching", "HTTPRoute", "", NONE),
    feature("MeshConsumerRoute", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteRewritePath", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteSchemeRedirect", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteRedirectPort", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteRedirectPath", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteBackendRequestHeaderModification", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteQueryParamMatching", "HTTPRoute", "", NONE),
    feature("MeshHTTPRouteNamedRouteRule", "HTTPRoute", "", NONE),

    feature("GatewayClass", "GatewayClass", "", ALL),
    feature("BackendTLSPolicyMissingCA", "BackendTLSPolicy", "", Since(6)),
    feature("HTTPRouteSessionPersistence", "HTTPRoute", "spec.rules.sessionPersistence", ALL),
    feature("HTTPRouteSessionIdleTimeout", "HTTPRoute", "spec.rules.sessionPersistence.idleTimeout", NONE),
    feature("HTTPRouteExternalAuth", "HTTPRoute", "spec.rules.filters.externalAuth", NONE),
    feature("XListenerSet", "XListenerSet", "", Only(7)),
    feature("SecurityPolicy", "SecurityPolicy", "", ALL),
    feature("SecurityPolicyRemoteJWKSBackend", "SecurityPolicy", "", Since(3)),
    feature("SecurityPolicyLocalJWKS", "SecurityPolicy", "", Since(4)),
    feature("BackendTrafficPolicy", "BackendTrafficPolicy", "", ALL),
    feature("BackendTrafficPolicyCompression", "BackendTrafficPolicy", "", Since(3)),
    feature("ClientTrafficPolicy", "ClientTrafficPolicy", "", ALL),
    feature("EnvoyExtensionPolicy", "EnvoyExtensionPolicy", "", ALL),
    feature(PODS, "", "", ALL),
    feature(STAND_IN_SERVERS, "", "", ALL),
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    FEATURES.iter().map(|feature| feature.name)
}

pub(super) fn find(name: &str) -> Option<&'static Feature> {
    FEATURES.iter().find(|feature| feature.name == name)
}

impl Feature {
    /// The group and kind that provide the feature, or `None` for a feature of the provider.
    pub fn kind(&self) -> Option<(&'static str, &'static str)> {
        let group = match self.kind {
            kind if kind.starts_with('X') => GATEWAY_X_GROUP,
            kind if kind.ends_with("Policy") && kind != "BackendTLSPolicy" => ENVOY_GROUP,
            _ => GATEWAY_GROUP,
        };
        (!self.kind.is_empty()).then_some((group, self.kind))
    }

    /// The name of the CRD that `judge` needs, where the feature is a field. A CRD can be a megabyte to read.
    pub fn crd_name(&self) -> Option<String> {
        if self.field.is_empty() {
            return None;
        }
        let (group, kind) = self.kind()?;
        let plural = match kind.to_lowercase() {
            kind if kind.ends_with("class") => kind + "es",
            kind if kind.ends_with("policy") => kind.replace("policy", "policies"),
            kind => kind + "s",
        };
        Some(format!("{plural}.{group}"))
    }
}

/// Why a scenario that needs `feature` is skipped, if it is. `served` says that the cluster has its kind. The
/// controller's release matters only to a scenario that needs a controller.
pub fn judge(feature: &Feature, served: bool, crd: &Value, stack: &Stack, needs_controller: bool) -> Option<String> {
    let Feature { name, kind, field, .. } = feature;
    let (group, _) = feature.kind()?;
    let api = format!("Gateway API {} ({})", stack.gateway_api, stack.channel);
    if !served && group == ENVOY_GROUP {
        return Some(format!("the cluster has no {kind}, which is one of Envoy Gateway's CRDs"));
    } else if !served {
        return Some(format!("{api} has no {kind}"));
    }
    let mut versions = crd.items("/spec/versions").iter().filter(|version| version["served"] == true);
    if !field.is_empty() && !versions.any(|version| has_field(&version["schema"]["openAPIV3Schema"], field)) {
        return Some(format!("needs {name}: {api} has no {field} in {kind}"));
    }
    let version = &stack.envoy_gateway.version;
    let lacks = format!("needs {name}, which Envoy Gateway {version} lacks");
    match feature.controller {
        _ if !needs_controller => None,
        Since(minor) if version.minor() < (1, minor) => Some(format!("{lacks}: it came in v1.{minor}")),
        Only(minor) if version.minor() != (1, minor) => Some(format!("{lacks}: only v1.{minor} has it")),
        Releases::None => Some(lacks),
        _ => None,
    }
}

/// `field` is written as in `Feature::field`.
fn has_field(mut schema: &Value, field: &str) -> bool {
    let (path, enum_value) = match field.split_once('=') {
        Some((path, value)) => (path, Some(value)),
        None => (field, None),
    };
    for key in path.split_terminator('.') {
        let object = schema.get("items").unwrap_or(schema);
        let Some(property) = object["properties"].get(key) else { return false };
        schema = property;
    }
    let Some(enum_value) = enum_value else { return true };
    schema.items("/enum").iter().any(|allowed| allowed.to_string().trim_matches('"') == enum_value)
}
