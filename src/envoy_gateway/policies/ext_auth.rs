//! SecurityPolicy `extAuth`.

use serde_json::json;

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::{Edit, merged};
use crate::k8s::reference::{Patterns, Role};

pub struct ExtAuth;

impl Feature for ExtAuth {
    fn references(&self) -> Patterns {
        &[
            ("spec.extAuth.contextExtensions[].valueRef", Role::Entry("")),
            ("spec.extAuth.grpc.backendRef", Role::GrpcService),
            ("spec.extAuth.http.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.replace("spec.extAuth", "set to fail open, as the stand-in cannot answer a gRPC check", |auth| {
            merged(auth, json!({"failOpen": true})).filter(|_| auth.get("grpc").is_some())
        });
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["ext_authz_denied"][..])
    }
}
