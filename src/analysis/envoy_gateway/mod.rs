//! What is particular to Envoy Gateway: its settings, its proxies' defaults and its policies.

pub mod access_log;
pub mod adapt;
pub mod caller;
pub mod class;
pub mod config;
pub mod edit;
mod envoy_proxy;
pub mod filters;
pub mod ownership;
pub mod policies;
pub mod precedence;
pub mod resource_name;
pub mod secrets;
mod settings;
pub mod trial;
pub mod xds;

use serde_json::Value;

use crate::model::k8s::Object;
use crate::model::k8s::reference::{self, Reference, Role};

/// The remedy of an `adapted` note.
pub const NOT_COVERED: &str = "nothing to change; the original was validated, but its effect was not tested";

/// Every reference of an object of Gateway API or Envoy Gateway.
pub fn references(object: &Value) -> Vec<Reference<'_>> {
    let own: Vec<(&str, Role)> = match object.kind() {
        "EnvoyProxy" => envoy_proxy::REFERENCES.into(),
        "Backend" => vec![
            ("spec.tls.caCertificateRefs[]", Role::Authority),
            ("spec.tls.clientCertificateRef", Role::ClientCertificate),
        ],
        "HTTPRouteFilter" => vec![
            ("spec.directResponse.body.valueRef", Role::Entry("response.body")),
            ("spec.credentialInjection.credential.valueRef", Role::Entry("credential")),
        ],
        kind => policies::of_kind(kind).flat_map(|feature| feature.references()).copied().collect(),
    };
    reference::find(object, &own)
}
