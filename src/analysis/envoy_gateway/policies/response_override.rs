//! BackendTrafficPolicy `responseOverride`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fault_injection;
use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;

use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Fields, Trials};
use crate::model::backend::Steering;
use crate::model::k8s::reference::{self, Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("a response override", &["custom_response"], &["responseOverride"]);

const SHOWN: Fields = &["[].match.statusCodes", "[].response", "[].redirect.statusCode", "[].source"];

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
    // Envoy gives an empty body no type.
    if let Some(content_type) = response["contentType"].as_str().filter(|_| response.get("body").is_some()) {
        checks.push(Check::header("content-type", content_type));
    }
    checks
}

/// The checks on an answer of `status` that an entry overrides.
fn checks(entry: &Value, status: u16, setting: &Setting<'_>, context: &Context<'_>) -> Vec<Check> {
    let response = &entry["response"];
    let status = Check::Status(new_status(entry).unwrap_or(status));
    // Envoy follows the redirect itself, and keeps the first answer if no route takes it.
    let unread = &context.manifests.unread;
    let may_lack_its_route = entry.get("redirect").is_some() && unread.routes + unread.sources > 0;
    let mut checks = vec![if may_lack_its_route { status.hoped() } else { status }];
    checks.extend(fixed_response(response, setting.policy, context));
    for header in field::values(response, "header.set[]").chain(field::values(response, "header.add[]")) {
        let value = header.text("/value").split('%').next().unwrap_or_default();
        checks.push(Check::Header(header.text("/name").to_lowercase(), Want::Contains(value.into())).hoped());
    }
    checks
}

/// A request that Envoy answers by itself, and the status of that answer.
fn local_reply(context: &Context<'_>) -> Option<(Case, u16)> {
    let asks_for_credentials = ["jwt", "basicAuth", "apiKeyAuth"].iter().any(|key| !context.security(key).is_null());
    match fault_injection::certain_abort(context.traffic("faultInjection")) {
        Some(status) => Some((context.case(), status)),
        None if asks_for_credentials => Some((context.plain.clone(), 401)),
        None => None,
    }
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
        let first_entry_for = |status: u16| {
            let applies = |entry: &Value| {
                overrides(entry, status) && entry["source"] != "Local" && !field::has(entry, "match.responseHeaders")
            };
            entries.iter().position(applies)
        };
        for (index, entry) in entries.iter().enumerate() {
            let purpose = format!("override {index}");
            let is_only_local = entry["source"] == "Local";
            let is_aborted = fault_injection::certain_abort(context.traffic("faultInjection")).is_some();
            if (is_only_local || is_aborted)
                && let Some((case, status)) = local_reply(context)
                && overrides(entry, status)
            {
                let checks = checks(entry, status, setting, context).into_iter().map(Check::hoped);
                trials.checked(purpose, case).check(checks).shows(SHOWN).for_closed_routes_too();
                continue;
            }
            if is_only_local {
                trials.skip(purpose, "it is for Envoy's own replies, and gatelab can cause none with that status");
                continue;
            }
            if let Some(headers) = entry["match"]["responseHeaders"].as_array() {
                let status = ranges(entry).next().map_or(200, |(first, _)| first);
                let pairs =
                    headers.iter().map(|header| format!("{}:{}", header.text("/name"), header.text("/value/value")));
                let case = answering(status).with_header("x-echo-set-header", &pairs.collect::<Vec<_>>().join(","));
                let checks = checks(entry, status, setting, context).into_iter().map(Check::hoped);
                trials.checked(purpose, case).check(checks).shows(SHOWN).shows(&["[].match.responseHeaders"]);
                continue;
            }
            let statuses: BTreeSet<u16> = ranges(entry).flat_map(<[u16; 2]>::from).collect();
            for status in statuses
                .into_iter()
                .filter(|status| (200..600).contains(status) && first_entry_for(*status) == Some(index))
            {
                let checks = checks(entry, status, setting, context);
                trials.checked(format!("override of {status}"), answering(status)).check(checks).shows(SHOWN);
            }
        }
        if let Some(status) = [418, 202].into_iter().find(|status| first_entry_for(*status).is_none())
            && context.admitted(&context.caller, None).1
        {
            trials.served("a status that is not overridden", answering(status)).check([Check::Status(status)]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, manifests: &Manifests, mask: &mut Mask) {
        for response in setting.value.items("").iter().map(|entry| &entry["response"]) {
            mask.fixed_response(response, &manifests.stored_text(setting.policy, &response["body"]["valueRef"]));
        }
    }
}
