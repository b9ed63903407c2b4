//! EnvoyExtensionPolicy `extProc`.

use serde_json::json;

use super::Feature;
use crate::envoy_gateway::edit::{Edit, merged, without};
use crate::k8s::reference::{Patterns, Role};

pub struct ExtProc;

impl Feature for ExtProc {
    fn references(&self) -> Patterns {
        &[("spec.extProc[].backendRef", Role::GrpcService)]
    }

    fn adapt(&self, policy: &mut Edit) {
        let why = "set to fail open and to skip bodies, as the stand-in cannot process requests";
        policy.replace("spec.extProc[]", why, |processor| {
            let processor = merged(processor, json!({"failOpen": true}))?;
            Some(without(&without(&processor, "processingMode.request.body"), "processingMode.response.body"))
        });
    }
}
