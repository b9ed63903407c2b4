//! References from one object to another, and those that Gateway API's own kinds can hold.

use serde_json::Value;

use super::field;
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, ObjectKey};

/// Names an object whatever version it is written in.
pub fn key(group: &str, kind: &str, namespace: &str, name: &str) -> ObjectKey {
    let namespace = if is_cluster_wide(kind) { "" } else { namespace };
    ObjectKey { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
}

pub fn key_of(object: &Value) -> ObjectKey {
    key(object.group(), object.kind(), object.namespace(), object.name())
}

/// Whether a ReferenceGrant lets one object refer to another.
pub fn is_granted(grant: &Value, from: &ObjectKey, to: &ObjectKey) -> bool {
    let is_from = |entry: &Value| entry.kind() == from.kind && entry["namespace"] == from.namespace;
    let is_to = |entry: &Value| entry.kind() == to.kind && entry["name"].as_str().is_none_or(|name| name == to.name);
    grant.namespace() == to.namespace
        && grant.items("/spec/from").iter().any(is_from)
        && grant.items("/spec/to").iter().any(is_to)
}

pub fn class_key(name: &str) -> ObjectKey {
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

pub fn is_backend(key: &ObjectKey) -> bool {
    key.kind == "Backend" && key.group == ENVOY_GROUP
}

pub fn is_policy(kind: &str) -> bool {
    kind.ends_with("Policy")
}

/// What the holder of a reference needs to find at its other end.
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
    /// A CA certificate.
    Authority,
    /// One entry of a Secret or ConfigMap. An empty name means the reference's own `key`.
    Entry(&'static str),
    ApiKeys,
}

pub struct Reference<'a> {
    pub field: String,
    pub role: Role,
    pub to: ObjectKey,
    pub value: &'a Value,
}

/// The fields that hold references. A pattern that ends in `backendRef` also stands for `backendRefs[]`.
pub type Patterns = &'static [(&'static str, Role)];

fn patterns(kind: &str) -> Patterns {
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
        _ => &[],
    }
}

/// The references that Gateway API defines, a policy's targets among them, and those at `more`.
pub fn find<'a>(object: &'a Value, more: &[(&str, Role)]) -> Vec<Reference<'a>> {
    let targets: Patterns = if is_policy(object.kind()) {
        &[("spec.targetRef", Role::Target), ("spec.targetRefs[]", Role::Target)]
    } else {
        &[]
    };
    let mut found = Vec::new();
    for &(pattern, role) in patterns(object.kind()).iter().chain(more).chain(targets) {
        let mut fields = field::each(object, pattern);
        if pattern.ends_with("backendRef") {
            fields.extend(field::each(object, &format!("{pattern}s[]")));
        }
        let named = fields.into_iter().filter(|(_, value)| !value.text("/name").is_empty());
        found.extend(named.map(|(field, value)| Reference { field, role, to: resolve(object, value, role), value }));
    }
    found
}

/// Gateway API's references of one role.
pub fn with_role(object: &Value, role: Role) -> impl Iterator<Item = Reference<'_>> {
    find(object, &[]).into_iter().filter(move |reference| reference.role == role)
}

/// Fills in what the API server would default.
pub fn resolve(holder: &Value, reference: &Value, role: Role) -> ObjectKey {
    let (group, kind) = match role {
        Role::Parent => (GATEWAY_GROUP, "Gateway"),
        Role::Proxy => (ENVOY_GROUP, "EnvoyProxy"),
        Role::Target | Role::Backend | Role::HttpService | Role::GrpcService => ("", "Service"),
        _ => ("", "Secret"),
    };
    let or = |name: &str, default| reference[name].as_str().unwrap_or(default);
    // Envoy Gateway's own examples give a ConfigMap the group `v1`, which it does not look at.
    let group = if matches!(role, Role::Entry(_)) && reference["group"] == "v1" { "" } else { or("group", group) };
    key(group, or("kind", kind), or("namespace", holder.namespace()), reference.text("/name"))
}
