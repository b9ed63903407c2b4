//! SecurityPolicy `oidc`.

use serde_json::json;

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::{Edit, NOWHERE, merged};
use crate::k8s::Object;
use crate::k8s::reference::{Patterns, Role};

pub struct Oidc;

impl Feature for Oidc {
    fn references(&self) -> Patterns {
        &[
            ("spec.oidc.clientIDRef", Role::Entry("client-id")),
            ("spec.oidc.clientSecret", Role::Entry("client-secret")),
            ("spec.oidc.provider.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        let why = "OIDC discovery is left out and the endpoints are made up, so that the issuer is not called";
        policy.replace("spec.oidc.provider", why, |provider| {
            let invented = format!("{}/authorize", provider.text("/issuer").trim_end_matches('/'));
            // Envoy only redirects the client to this one.
            let authorization = provider["authorizationEndpoint"].as_str().unwrap_or(&invented);
            let token = format!("https://{NOWHERE}/token");
            merged(provider, json!({"authorizationEndpoint": authorization, "tokenEndpoint": token}))
        });
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["oauth"][..])
    }
}
