//! BackendTrafficPolicy `responseOverride`.

use super::{Feature, Responses, Setting, stored_text};
use crate::case::Mask;
use crate::k8s::reference::{Patterns, Role};
use crate::k8s::{Manifests, field};

pub struct ResponseOverride;

impl Feature for ResponseOverride {
    fn references(&self) -> Patterns {
        &[("spec.responseOverride[].response.body.valueRef", Role::Entry("response.body"))]
    }

    fn responses(&self, setting: &Setting<'_>) -> Responses {
        let status = |entry: &serde_json::Value| match entry.get("redirect") {
            Some(redirect) => field::port(&redirect["statusCode"]).or(Some(302)),
            None => field::port(&entry["response"]["statusCode"]),
        };
        Responses {
            statuses: setting.value.as_array().into_iter().flatten().filter_map(status).collect(),
            ..Responses::default()
        }
    }

    fn mask(&self, setting: &Setting<'_>, manifests: &Manifests, mask: &mut Mask) {
        for response in setting.value.as_array().into_iter().flatten().map(|entry| &entry["response"]) {
            mask.fixed_response(response, &stored_text(setting.policy, &response["body"]["valueRef"], manifests));
        }
    }
}
