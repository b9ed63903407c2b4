//! The features of Envoy Gateway's policies. One file holds all that gatelab knows of a feature.

mod api_key;
mod authorization;
mod backend_traffic;
mod basic_auth;
mod client_tls;
mod client_traffic;
mod cors;
mod ext_auth;
mod ext_proc;
mod fault_injection;
mod jwt;
mod oidc;
mod rate_limit;
mod response_override;
mod scripts;

use std::borrow::Cow;

use serde_json::Value;

use super::edit::Edit;
use crate::case::{Case, Mask};
use crate::k8s::reference::{self, Patterns, Role};
use crate::k8s::{Manifests, field};
pub use api_key::stand_in_key;
pub use basic_auth::HTPASSWD;

const FEATURES: [(&str, &str, &dyn Feature); 18] = [
    ("SecurityPolicy", "apiKeyAuth", &api_key::ApiKey),
    ("SecurityPolicy", "authorization", &authorization::Authorization),
    ("SecurityPolicy", "basicAuth", &basic_auth::BasicAuth),
    ("SecurityPolicy", "cors", &cors::Cors),
    ("SecurityPolicy", "csrf", &cors::Csrf),
    ("SecurityPolicy", "extAuth", &ext_auth::ExtAuth),
    ("SecurityPolicy", "jwt", &jwt::Jwt),
    ("SecurityPolicy", "oidc", &oidc::Oidc),
    ("ClientTrafficPolicy", "headers", &client_traffic::Headers),
    ("ClientTrafficPolicy", "healthCheck", &client_traffic::HealthCheck),
    ("ClientTrafficPolicy", "tls", &client_tls::ClientTls),
    ("BackendTrafficPolicy", "faultInjection", &fault_injection::FaultInjection),
    ("BackendTrafficPolicy", "loadBalancer", &backend_traffic::Upstream),
    ("BackendTrafficPolicy", "rateLimit", &rate_limit::RateLimit),
    ("BackendTrafficPolicy", "responseOverride", &response_override::ResponseOverride),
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

    /// Adds to a case what it needs in order to pass.
    fn admit(&self, _setting: &Setting<'_>, _case: &mut Case) {}

    /// Adds the headers and bodies that it sets.
    fn mask(&self, _setting: &Setting<'_>, _manifests: &Manifests, _mask: &mut Mask) {}
}

/// One key of a policy that is in force.
pub struct Setting<'a> {
    pub policy: &'a Value,
    pub key: &'a str,
    /// Merged with the parent policy's, where the policy asks for that.
    pub value: Cow<'a, Value>,
    pub feature: &'static dyn Feature,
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
