//! SecurityPolicy `apiKeyAuth`.

use super::{Feature, Responses, Setting};
use crate::case::{Case, Mask};
use crate::k8s::reference::{self, Patterns, Role};
use crate::k8s::{Manifests, ObjectKey};
use crate::routing::matches::RequestPart;

/// The client's name and key in the stand-in for a Secret.
pub fn stand_in_key(secret: &ObjectKey) -> String {
    format!("gatelab-{}-{}", secret.namespace, secret.name)
}

pub struct ApiKey;

impl Feature for ApiKey {
    fn references(&self) -> Patterns {
        &[("spec.apiKeyAuth.credentialRefs[]", Role::ApiKeys)]
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["api_key"][..])
    }

    fn admit(&self, setting: &Setting<'_>, case: &mut Case) {
        let secret = reference::resolve(setting.policy, &setting.value["credentialRefs"][0], Role::ApiKeys);
        let part = match ["headers", "params", "cookies"].map(|part| setting.value["extractFrom"][0][part][0].as_str())
        {
            [Some(header), ..] => RequestPart::Header(header.to_lowercase()),
            [_, Some(parameter), _] => RequestPart::Query(parameter.into()),
            [_, _, cookie] => RequestPart::Cookie(cookie.unwrap_or_default().into()),
        };
        case.credentials.push((part, stand_in_key(&secret)));
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.forwarded(setting.value["forwardClientIDHeader"].as_str());
    }
}
