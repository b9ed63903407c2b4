//! The features of Envoy Gateway's policies. One file holds all that gatelab knows of a feature.

pub mod api_key;
pub mod authorization;
mod backend_connections;
pub mod basic_auth;
pub mod circuit_breaker;
pub mod client_address;
mod client_headers;
pub mod client_tls;
pub mod client_traffic;
pub mod compression;
pub mod cors;
pub mod ext_auth;
pub mod ext_proc;
pub mod fault_injection;
pub mod header_modifiers;
pub mod health_check;
pub mod jwt;
pub mod load_balancer;
pub mod oidc;
pub mod rate_limit;
pub mod request_buffer;
pub mod resilience;
pub mod response_override;
pub mod scripts;

use serde_json::Value;

use super::feature::Feature;

/// Each feature, with the kind of policy and the key of its spec. The notes on adapted fields come in this order.
const FEATURES: &[(&str, &str, &dyn Feature)] = &[
    ("SecurityPolicy", "apiKeyAuth", &api_key::ApiKey),
    ("SecurityPolicy", "authorization", &authorization::Authorization),
    ("SecurityPolicy", "basicAuth", &basic_auth::BasicAuth),
    ("SecurityPolicy", "cors", &cors::Cors),
    ("SecurityPolicy", "csrf", &cors::Csrf),
    ("SecurityPolicy", "extAuth", &ext_auth::ExtAuth),
    ("SecurityPolicy", "jwt", &jwt::Jwt),
    ("SecurityPolicy", "oidc", &oidc::Oidc),
    ("ClientTrafficPolicy", "clientIPDetection", &client_address::Detection),
    ("ClientTrafficPolicy", "enableProxyProtocol", &client_address::ProxyProtocol),
    ("ClientTrafficPolicy", "proxyProtocol", &client_address::ProxyProtocol),
    ("ClientTrafficPolicy", "connection", &client_traffic::Connection),
    ("ClientTrafficPolicy", "headers", &client_headers::Headers),
    ("ClientTrafficPolicy", "healthCheck", &client_traffic::HealthCheck),
    ("ClientTrafficPolicy", "path", &client_traffic::Paths),
    ("ClientTrafficPolicy", "timeout", &resilience::ClientTimeout),
    ("ClientTrafficPolicy", "tls", &client_tls::ClientTls),
    ("BackendTrafficPolicy", "compression", &compression::Compression),
    ("BackendTrafficPolicy", "compressor", &compression::Compression),
    ("BackendTrafficPolicy", "faultInjection", &fault_injection::FaultInjection),
    ("BackendTrafficPolicy", "httpUpgrade", &request_buffer::Upgrades),
    ("BackendTrafficPolicy", "loadBalancer", &load_balancer::LoadBalancer),
    ("BackendTrafficPolicy", "routingType", &backend_connections::RoutingType),
    ("BackendTrafficPolicy", "proxyProtocol", &backend_connections::ProxyProtocol),
    ("BackendTrafficPolicy", "useClientProtocol", &backend_connections::ClientProtocol),
    ("BackendTrafficPolicy", "healthCheck", &health_check::HealthCheck),
    ("BackendTrafficPolicy", "admissionControl", &health_check::AdmissionControl),
    ("BackendTrafficPolicy", "circuitBreaker", &circuit_breaker::CircuitBreaker),
    ("BackendTrafficPolicy", "rateLimit", &rate_limit::RateLimit),
    ("BackendTrafficPolicy", "requestBuffer", &request_buffer::RequestBuffer),
    ("BackendTrafficPolicy", "responseOverride", &response_override::ResponseOverride),
    ("BackendTrafficPolicy", "retry", &resilience::Retry),
    ("BackendTrafficPolicy", "timeout", &resilience::Timeout),
    ("EnvoyExtensionPolicy", "extProc", &ext_proc::ExtProc),
    ("EnvoyExtensionPolicy", "lua", &scripts::Lua),
    ("EnvoyExtensionPolicy", "wasm", &scripts::Wasm),
    ("EnvoyExtensionPolicy", "dynamicModule", &scripts::DynamicModule),
    ("EnvoyPatchPolicy", "jsonPatches", &scripts::Patches),
];

/// A feature that needs nothing of gatelab.
struct Plain;

impl Feature for Plain {}

pub fn all() -> impl Iterator<Item = &'static dyn Feature> {
    FEATURES.iter().map(|&(_, _, feature)| feature)
}

pub fn of_kind(kind: &str) -> impl Iterator<Item = &'static dyn Feature> {
    FEATURES.iter().filter(move |(own_kind, _, _)| *own_kind == kind).map(|&(_, _, feature)| feature)
}

pub fn find(kind: &str, key: &str) -> &'static dyn Feature {
    let found = FEATURES.iter().find(|(own_kind, own_key, _)| *own_kind == kind && *own_key == key);
    found.map_or(&Plain, |&(_, _, feature)| feature)
}

/// The keys of the features that pass a test.
pub fn keys_where(test: fn(&dyn Feature) -> bool) -> impl Iterator<Item = &'static str> {
    FEATURES.iter().filter(move |(_, _, feature)| test(*feature)).map(|&(_, key, _)| key)
}

/// Whether an object sets something that requests use up, such as a rate limit.
pub fn can_be_used_up(object: &Value) -> bool {
    keys_where(|feature| feature.is_used_up()).any(|key| object["spec"].get(key).is_some())
}
