//! The features of Envoy Gateway's policies. One file holds all that gatelab knows of a feature.

mod api_key;
mod authorization;
mod backend_traffic;
mod basic_auth;
mod client_address;
mod client_tls;
mod client_traffic;
mod compression;
mod cors;
mod ext_auth;
mod ext_proc;
mod fault_injection;
mod jwt;
mod oidc;
mod rate_limit;
mod request_buffer;
mod resilience;
mod response_override;
mod scripts;

use std::borrow::Cow;

use serde_json::Value;

use super::caller::Caller;
use super::edit::Edit;
use super::trial::{Context, Trials};
use crate::analysis::case::{Case, Mask};
use crate::model::backend::Behavior;
use crate::model::k8s::reference::{self, Patterns, Role};
use crate::model::k8s::{Manifests, ObjectKey, field};
pub use api_key::stand_in_key;
pub use backend_traffic::shares;
pub use basic_auth::HTPASSWD;
pub use client_tls::client_certificates;
pub use cors::{cors_origin, cors_trials};
pub use jwt::with_stand_in_key;
pub use request_buffer::websocket;
pub use resilience::{retry_trials, timeout_trials};

const FEATURES: [(&str, &str, &dyn Feature); 29] = [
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
    ("ClientTrafficPolicy", "headers", &client_traffic::Headers),
    ("ClientTrafficPolicy", "healthCheck", &client_traffic::HealthCheck),
    ("ClientTrafficPolicy", "path", &client_traffic::Paths),
    ("ClientTrafficPolicy", "tls", &client_tls::ClientTls),
    ("BackendTrafficPolicy", "compression", &compression::Compression),
    ("BackendTrafficPolicy", "compressor", &compression::Compression),
    ("BackendTrafficPolicy", "faultInjection", &fault_injection::FaultInjection),
    ("BackendTrafficPolicy", "httpUpgrade", &request_buffer::Upgrades),
    ("BackendTrafficPolicy", "loadBalancer", &backend_traffic::LoadBalancer),
    ("BackendTrafficPolicy", "proxyProtocol", &backend_traffic::Connections),
    ("BackendTrafficPolicy", "rateLimit", &rate_limit::RateLimit),
    ("BackendTrafficPolicy", "requestBuffer", &request_buffer::RequestBuffer),
    ("BackendTrafficPolicy", "responseOverride", &response_override::ResponseOverride),
    ("BackendTrafficPolicy", "retry", &resilience::Retry),
    ("BackendTrafficPolicy", "timeout", &resilience::Timeout),
    ("EnvoyExtensionPolicy", "extProc", &ext_proc::ExtProc),
    ("EnvoyExtensionPolicy", "lua", &scripts::Lua),
    ("EnvoyPatchPolicy", "jsonPatches", &scripts::Patches),
];

/// What one key of a policy's spec does.
pub trait Feature {
    /// The fields through which it refers to other objects.
    fn references(&self) -> Patterns {
        &[]
    }

    /// Changes what cannot run in a sandbox as it is written.
    fn adapt(&self, _policy: &mut Edit) {}

    /// Whether it authenticates or authorizes.
    fn is_access_control(&self) -> bool {
        false
    }

    /// How to know an answer that it gave in the rule's place.
    fn responses(&self, _setting: &Setting<'_>) -> Responses {
        Responses::default()
    }

    /// Takes out what would disturb the requests that are not about it.
    fn relax(&self, _policy: &mut Edit) {}

    /// The servers that it has Envoy call.
    fn calls(&self, _policy: &Value) -> Vec<Call> {
        Vec::new()
    }

    /// Whether no request can pass it where backends are only echo servers.
    fn needs_stubs(&self) -> bool {
        false
    }

    /// Picks a client that it lets through. It returns false if there is none.
    fn choose_caller(&self, _setting: &Setting<'_>, _context: &Context<'_>, _caller: &mut Caller) -> bool {
        true
    }

    /// Adds to a case what it needs in order to pass. It returns false if that may not be enough.
    fn admit(&self, _setting: &Setting<'_>, _context: &Context<'_>, _caller: &Caller, _case: &mut Case) -> bool {
        true
    }

    /// Adds a request on each side of each boundary that it draws.
    fn trials(&self, _setting: &Setting<'_>, _context: &Context<'_>, _trials: &mut Trials) {}

    /// Adds the headers and bodies that it sets.
    fn mask(&self, _setting: &Setting<'_>, _manifests: &Manifests, _mask: &mut Mask) {}
}

/// One key of a policy that is in force.
pub struct Setting<'a> {
    pub policy: &'a Value,
    pub key: &'a str,
    /// Merged with the parent policy's, where the policy asks for that.
    pub value: Cow<'a, Value>,
    /// The parent policy's value that it was merged with.
    pub base: Option<&'a Value>,
    pub feature: &'static dyn Feature,
}

/// A server that Envoy calls, and the part that its stand-in has to play.
#[derive(Default)]
pub struct Call {
    /// The Services or Backends that it names. With none, the URL's host is called.
    pub backends: Vec<ObjectKey>,
    pub url: Option<url::Url>,
    pub behavior: Behavior,
    pub is_authorizer: bool,
    pub is_processor: bool,
}

impl Call {
    /// A call to the `backendRefs` of one part of a policy.
    fn to(policy: &Value, part: &Value) -> Self {
        let references = field::values(part, "backendRefs[]").chain(part.get("backendRef"));
        Self {
            backends: references.map(|it| reference::resolve(policy, it, Role::HttpService)).collect(),
            ..Self::default()
        }
    }
}

/// The answers that a feature gives by itself.
#[derive(Clone, Default)]
pub struct Responses {
    /// Parts of the response code details that Envoy logs for them.
    pub details: &'static [&'static str],
    /// The statuses that it puts in place of another's, which leaves the details as they were.
    pub statuses: Vec<u16>,
    /// It can add any filter, so whatever is not one of Envoy's own errors may be its answer.
    pub any: bool,
}

impl From<&'static [&'static str]> for Responses {
    fn from(details: &'static [&'static str]) -> Self {
        Self { details, ..Self::default() }
    }
}

/// A feature that needs nothing of gatelab.
struct Plain;

impl Feature for Plain {}

pub fn of_kind(kind: &str) -> impl Iterator<Item = &'static dyn Feature> {
    FEATURES.into_iter().filter(move |(own, ..)| *own == kind).map(|(.., feature)| feature)
}

pub fn find(kind: &str, key: &str) -> &'static dyn Feature {
    FEATURES.into_iter().find(|entry| (entry.0, entry.1) == (kind, key)).map_or(&Plain, |(.., feature)| feature)
}

/// The text of the user's ConfigMap that a `valueRef` names.
pub fn stored_text(holder: &Value, reference: &Value, manifests: &Manifests) -> String {
    let found = manifests.get(&reference::resolve(holder, reference, Role::Entry("")));
    let entries = found.map(|found| field::strings(&found.value["data"], "")).unwrap_or_default();
    entries.into_iter().map(|(_, text)| text).collect()
}
