//! What an object refers to, and what it needs to find there.

use serde_json::Value;

use super::field;
use crate::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, ObjectRef};

/// Names an object whatever version it is written in.
pub fn key(group: &str, kind: &str, namespace: &str, name: &str) -> ObjectRef {
    let namespace = if is_cluster_wide(kind) { "" } else { namespace };
    ObjectRef::new(if group.is_empty() { "v1" } else { group }, kind, namespace, name)
}

pub fn key_of(object: &Value) -> ObjectRef {
    key(object.group(), object.kind(), object.namespace(), object.name())
}

pub fn class_key(name: &str) -> ObjectRef {
    key(GATEWAY_GROUP, "GatewayClass", "", name)
}

pub fn is_cluster_wide(kind: &str) -> bool {
    matches!(kind, "GatewayClass" | "Namespace" | "XMesh")
}

pub fn is_route(kind: &str) -> bool {
    matches!(kind, "HTTPRoute" | "GRPCRoute" | "TLSRoute" | "TCPRoute" | "UDPRoute")
}

pub fn is_listener_set(kind: &str) -> bool {
    matches!(kind, "ListenerSet" | "XListenerSet")
}

pub fn is_backend(key: &ObjectRef) -> bool {
    key.kind == "Backend" && key.group() == ENVOY_GROUP
}

pub fn is_policy(kind: &str) -> bool {
    kind.ends_with("Policy")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Parent,
    Target,
    Proxy,
    Filter,
    /// Where a route sends requests.
    Backend,
    /// A service that Envoy calls over HTTP.
    HttpService,
    GrpcService,
    Certificate,
    ClientCertificate,
    Authority,
    /// One entry of a Secret or ConfigMap. An empty name means the reference's own `key`.
    Entry(&'static str),
    ApiKeys,
}

pub struct Reference<'a> {
    pub field: String,
    pub role: Role,
    pub to: ObjectRef,
    pub value: &'a Value,
}

/// The fields of a kind that hold references. A pattern that ends in `backendRef` also stands for `backendRefs[]`.
fn patterns(kind: &str) -> &'static [(&'static str, Role)] {
    use Role::*;
    match kind {
        "GatewayClass" => &[("spec.parametersRef", Proxy)],
        "Gateway" => &[
            ("spec.infrastructure.parametersRef", Proxy),
            ("spec.listeners[].tls.certificateRefs[]", Certificate),
            ("spec.listeners[].tls.frontendValidation.caCertificateRefs[]", Authority),
            ("spec.tls.frontend.default.validation.caCertificateRefs[]", Authority),
            ("spec.tls.frontend.perPort[].tls.validation.caCertificateRefs[]", Authority),
            ("spec.tls.backend.clientCertificateRef", ClientCertificate),
            ("spec.backendTLS.clientCertificateRef", ClientCertificate),
        ],
        "ListenerSet" | "XListenerSet" => {
            &[("spec.parentRef", Parent), ("spec.listeners[].tls.certificateRefs[]", Certificate)]
        }
        kind if is_route(kind) => &[
            ("spec.parentRefs[]", Parent),
            ("spec.rules[].backendRef", Backend),
            ("spec.rules[].filters[].requestMirror.backendRef", Backend),
            ("spec.rules[].filters[].externalAuth.backendRef", HttpService),
            ("spec.rules[].filters[].extensionRef", Filter),
            ("spec.rules[].backendRefs[].filters[].requestMirror.backendRef", Backend),
            ("spec.rules[].backendRefs[].filters[].extensionRef", Filter),
        ],
        "BackendTLSPolicy" => {
            &[("spec.validation.caCertificateRefs[]", Authority), ("spec.tls.caCertRefs[]", Authority)]
        }
        "Backend" => {
            &[("spec.tls.caCertificateRefs[]", Authority), ("spec.tls.clientCertificateRef", ClientCertificate)]
        }
        "ClientTrafficPolicy" => &[("spec.tls.clientValidation.caCertificateRefs[]", Authority)],
        "BackendTrafficPolicy" => &[("spec.responseOverride[].response.body.valueRef", Entry("response.body"))],
        "HTTPRouteFilter" => &[
            ("spec.directResponse.body.valueRef", Entry("response.body")),
            ("spec.credentialInjection.credential.valueRef", Entry("credential")),
        ],
        "EnvoyExtensionPolicy" => &[("spec.extProc[].backendRef", GrpcService), ("spec.lua[].valueRef", Entry("lua"))],
        "SecurityPolicy" => &[
            ("spec.apiKeyAuth.credentialRefs[]", ApiKeys),
            ("spec.basicAuth.users", Entry(".htpasswd")),
            ("spec.extAuth.contextExtensions[].valueRef", Entry("")),
            ("spec.extAuth.grpc.backendRef", GrpcService),
            ("spec.extAuth.http.backendRef", HttpService),
            ("spec.jwt.providers[].localJWKS.valueRef", Entry("jwks")),
            ("spec.jwt.providers[].remoteJWKS.backendRef", HttpService),
            ("spec.oidc.clientIDRef", Entry("client-id")),
            ("spec.oidc.clientSecret", Entry("client-secret")),
            ("spec.oidc.provider.backendRef", HttpService),
        ],
        "EnvoyProxy" => &[
            ("spec.backendTLS.clientCertificateRef", ClientCertificate),
            ("spec.telemetry.accessLog.settings[].sinks[].als.backendRef", GrpcService),
            ("spec.telemetry.accessLog.settings[].sinks[].openTelemetry.backendRef", GrpcService),
            ("spec.telemetry.metrics.sinks[].openTelemetry.backendRef", GrpcService),
            ("spec.telemetry.tracing.provider.backendRef", GrpcService),
        ],
        _ => &[],
    }
}

pub fn references(object: &Value) -> Vec<Reference<'_>> {
    let targets = [("spec.targetRef", Role::Target), ("spec.targetRefs[]", Role::Target)];
    let targets = targets.iter().filter(|_| is_policy(object.kind()));
    let mut found = Vec::new();
    for &(pattern, role) in patterns(object.kind()).iter().chain(targets) {
        let mut fields = field::each(object, pattern);
        if pattern.ends_with("backendRef") {
            fields.extend(field::each(object, &format!("{pattern}s[]")));
        }
        let named = fields.into_iter().filter(|(_, value)| !value.text("/name").is_empty());
        found.extend(named.map(|(field, value)| Reference { field, role, to: resolve(object, value, role), value }));
    }
    found
}

pub fn with_role(object: &Value, role: Role) -> impl Iterator<Item = Reference<'_>> {
    references(object).into_iter().filter(move |reference| reference.role == role)
}

/// Fills in what the API server would default.
pub fn resolve(holder: &Value, reference: &Value, role: Role) -> ObjectRef {
    let (group, kind) = match role {
        Role::Parent => (GATEWAY_GROUP, "Gateway"),
        Role::Proxy => (ENVOY_GROUP, "EnvoyProxy"),
        Role::Target | Role::Backend | Role::HttpService | Role::GrpcService => ("", "Service"),
        _ => ("", "Secret"),
    };
    let or = |name: &str, default| reference[name].as_str().unwrap_or(default);
    key(or("group", group), or("kind", kind), or("namespace", holder.namespace()), reference.text("/name"))
}
