//! BackendTrafficPolicy `responseOverride`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::analysis::case::{Check, Mask};
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;

use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::backend::Steering;
use crate::model::k8s::reference::{self, Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("a response override", &["custom_response"], &["responseOverride"]);

/// The first and last status of each of an entry's ranges.
fn ranges(entry: &Value) -> impl Iterator<Item = (u16, u16)> {
    entry.items("/match/statusCodes").iter().filter_map(|it| match field::port(&it["value"]) {
        Some(status) => Some((status, status)),
        None => field::port(&it["range"]["start"]).zip(field::port(&it["range"]["end"])),
    })
}

fn overrides(entry: &Value, status: u16) -> bool {
    ranges(entry).any(|(first, last)| (first..=last).contains(&status))
}

/// The status that an entry substitutes for the original one.
fn new_status(entry: &Value) -> Option<u16> {
    match entry.get("redirect") {
        Some(redirect) => field::port(&redirect["statusCode"]).or(Some(302)),
        None => field::port(&entry["response"]["statusCode"]),
    }
}

/// The checks on the body and content type of an override, or of an HTTPRouteFilter's direct response.
pub fn fixed_response(response: &Value, holder: &Value, context: &Context<'_>) -> Vec<Check> {
    let stored = context.manifests.get(&reference::resolve(holder, &response["body"]["valueRef"], Role::Entry("")));
    let stored_body = stored.and_then(|map| map.value["data"]["response.body"].as_str());
    let mut checks = Vec::new();
    // Envoy reads a body with a `%` as a format string.
    if let Some(body) = response["body"]["inline"].as_str().or(stored_body)
        && !body.contains('%')
        && context.method().is_some_and(|method| method != "HEAD")
    {
        checks.push(Check::Body(body.into()));
    }
    if let Some(content_type) = response["contentType"].as_str() {
        checks.push(Check::header("content-type", content_type));
    }
    checks
}

pub struct ResponseOverride;

impl Feature for ResponseOverride {
    fn references(&self) -> Patterns {
        &[("spec.responseOverride[].response.body.valueRef", Role::Entry("response.body"))]
    }

    fn responses(&self, setting: &Setting<'_>) -> Responses {
        let entries = setting.value.items("");
        let mut statuses: Vec<u16> = entries.iter().filter_map(new_status).collect();
        if entries.iter().any(|entry| overrides(entry, 200)) {
            statuses.push(200);
        }
        Responses { statuses, ..Responses::default() }
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let entries = setting.value.items("");
        if !context.is_proxied() || context.method() == Some("HEAD") {
            return;
        }
        let answering = |status| context.case().steered(Steering { status: Some(status), ..Steering::default() });
        let first_entry_for = |status: u16| entries.iter().position(|entry| overrides(entry, status));
        for (index, entry) in entries.iter().enumerate() {
            if entry["source"] == "Local" || field::has(entry, "match.responseHeaders") {
                trials.skip(
                    format!("override {index}"),
                    "it applies only to Envoy's local replies, or depends on a header",
                );
                continue;
            }
            let statuses: BTreeSet<u16> = ranges(entry).flat_map(<[u16; 2]>::from).collect();
            for status in statuses
                .into_iter()
                .filter(|status| (200..600).contains(status) && first_entry_for(*status) == Some(index))
            {
                let checks = fixed_response(&entry["response"], setting.policy, context);
                trials
                    .checked(format!("override of {status}"), answering(status))
                    .check([Check::Status(new_status(entry).unwrap_or(status))])
                    .check(checks);
            }
        }
        if let Some(status) = [418, 202].into_iter().find(|status| first_entry_for(*status).is_none()) {
            trials.served("a status that is not overridden", answering(status)).check([Check::Status(status)]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, manifests: &Manifests, mask: &mut Mask) {
        for response in setting.value.items("").iter().map(|entry| &entry["response"]) {
            mask.fixed_response(response, &manifests.stored_text(setting.policy, &response["body"]["valueRef"]));
        }
    }
}
