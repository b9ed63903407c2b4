//! The references that Envoy Gateway's own kinds can hold.

use serde_json::Value;

use super::{envoy_proxy, policies};
use crate::model::k8s::Object;
use crate::model::k8s::reference::{self, Reference, Role};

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
