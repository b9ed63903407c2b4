//! SecurityPolicy `apiKeyAuth`.

use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::k8s::reference::{self, Patterns, Role};
use crate::model::k8s::{Manifests, ObjectKey, field};

pub const TERM: Term = Term::tried("the API key check", &["api_key_auth"], &["apiKeyAuth"]);

/// The client's name and key in the stand-in for a Secret.
pub fn stand_in_key(secret: &ObjectKey) -> String {
    format!("gatelab-{}-{}", secret.namespace, secret.name)
}

fn keys(setting: &Setting<'_>) -> Vec<String> {
    let secrets = field::values(&setting.value, "credentialRefs[]");
    secrets.map(|secret| stand_in_key(&reference::resolve(setting.policy, secret, Role::ApiKeys))).collect()
}

/// Where a key may be sent.
fn parts(setting: &Setting<'_>) -> Vec<RequestPart> {
    let names = |part: &str| field::texts(&setting.value, &format!("extractFrom[].{part}[]"));
    let headers = names("headers").map(|name| RequestPart::Header(name.to_lowercase()));
    let parameters = names("params").map(|name| RequestPart::Query(name.into()));
    headers.chain(parameters).chain(names("cookies").map(|name| RequestPart::Cookie(name.into()))).collect()
}

pub struct ApiKey;

impl Feature for ApiKey {
    fn summary(&self, setting: &Setting<'_>) -> Option<String> {
        Some(format!("API key ({})", keys(setting).first()?))
    }

    fn references(&self) -> Patterns {
        &[("spec.apiKeyAuth.credentialRefs[]", Role::ApiKeys)]
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["api_key"])
    }

    fn admit(&self, setting: &Setting<'_>, context: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        let Some((part, key)) = parts(setting).into_iter().zip(keys(setting)).next() else { return true };
        // A gRPC call has no query.
        let can_carry = !matches!(part, RequestPart::Query(_)) || context.method().is_some();
        case.credentials.push((part, key));
        can_carry
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let parts = parts(setting);
        let keys = keys(setting);
        let (Some(first_part), Some(first_key)) = (parts.first(), keys.first()) else { return };
        let with = |part: &RequestPart, key: &str| {
            let mut case = context.without(setting);
            case.credentials.push((part.clone(), key.into()));
            case
        };
        trials.denied("no API key", context.without(setting)).on_every_match();
        trials.denied("wrong API key", with(first_part, "gatelab-wrong")).shows(&["credentialRefs", "extractFrom"]);
        if context.method().is_some() {
            for (index, part) in parts.iter().enumerate().skip(1) {
                trials.served(format!("API key from source {}", index + 1), with(part, first_key));
            }
        }
        for (index, key) in keys.iter().enumerate().skip(1) {
            trials.served(format!("API key of Secret {}", index + 1), with(first_part, key));
        }
        if let Some(header) = setting.value["forwardClientIDHeader"].as_str() {
            trials.expect(&["forwardClientIDHeader"], [Check::received(header, first_key)]);
        }
        let is_sanitized = setting.value["sanitize"] == true;
        if let RequestPart::Header(header) = first_part
            && is_sanitized
        {
            trials.expect(&["sanitize"], [Check::Received(header.clone(), Want::Absent)]);
        } else if let RequestPart::Header(header) = first_part
            && setting.value["sanitize"] == false
        {
            let is_kept = Check::received(header, first_key).hoped();
            trials.served("the key is passed on", context.case()).check([is_kept]).shows(&["sanitize"]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.forwarded(setting.value["forwardClientIDHeader"].as_str());
    }
}
