//! SecurityPolicy `jwt`.

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::{Edit, NOWHERE};
use crate::k8s::reference::{Patterns, Role};

pub struct Jwt;

impl Feature for Jwt {
    fn references(&self) -> Patterns {
        &[
            ("spec.jwt.providers[].localJWKS.valueRef", Role::Entry("jwks")),
            ("spec.jwt.providers[].remoteJWKS.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.outside("spec.jwt.providers[].remoteJWKS.uri", &format!("https://{NOWHERE}/jwks"));
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["jwt_authn_access_denied"][..])
    }
}
