//! Header modifiers, which a route's filters and a ClientTrafficPolicy's `headers` write in the same form.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::scripts::lua_in_force;
use crate::analysis::case::{Case, Check, Want};
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::k8s::{Object, field};

/// Whether a client can set a header, and Envoy leaves its value alone.
pub fn is_settable(name: &str) -> bool {
    let managed = [
        "host",
        "connection",
        "upgrade",
        "te",
        "date",
        "server",
        "via",
        "expect",
        "keep-alive",
        "traceparent",
        "x-request-id",
        "set-cookie",
        "location",
    ];
    let families = ["content-", "transfer-", "x-envoy-", "x-forwarded-", "proxy-", "x-content-type", ":"];
    !managed.contains(&name) && !families.iter().any(|start| name.starts_with(start)) && !name.contains('_')
}

#[derive(Clone, Copy)]
enum Direction {
    Request,
    Response,
}

/// One entry of a modifier.
struct Modification<'a> {
    /// The key of its list: `set`, `add`, `addIfAbsent` or `remove`.
    action: &'static str,
    /// In lower case.
    name: String,
    value: &'a str,
}

impl Modification<'_> {
    /// Whether gatelab can tell what the header has to be afterwards. Envoy reads a `%` as the start of a variable.
    fn is_predictable(&self) -> bool {
        let is_literal = self.action == "remove" || !(self.value.is_empty() || self.value.contains('%'));
        let is_set_by_cors = self.name.starts_with("access-control-") || self.name == "vary";
        is_literal && is_settable(&self.name) && !is_set_by_cors
    }

    fn want(&self) -> Want {
        match self.action {
            "remove" => Want::Absent,
            "set" => Want::Is(self.value.into()),
            _ => Want::Contains(self.value.into()),
        }
    }
}

fn modifications(modifier: &Value) -> Vec<Modification<'_>> {
    let mut all = Vec::new();
    for action in ["set", "add", "addIfAbsent", "remove"] {
        for entry in modifier[action].items("") {
            let name = entry.as_str().unwrap_or(entry.text("/name")).to_lowercase();
            all.push(Modification { action, name, value: entry.text("/value") });
        }
    }
    all
}

/// How often the modifiers in force name each header.
fn mentions(context: &Context<'_>, direction: Direction) -> HashMap<String, usize> {
    let (filter_key, policy_key) = match direction {
        Direction::Request => ("requestHeaderModifier", "earlyRequestHeaders"),
        Direction::Response => ("responseHeaderModifier", "lateResponseHeaders"),
    };
    let of_rule = context.matched.rule.all_filters().map(|filter| &filter[filter_key]);
    let mut counts = HashMap::new();
    for modifier in of_rule.chain([&context.client_traffic("headers")[policy_key]]) {
        for pattern in ["set[].name", "add[].name", "addIfAbsent[].name", "remove[]"] {
            for name in field::texts(modifier, pattern) {
                *counts.entry(name.to_lowercase()).or_default() += 1;
            }
        }
    }
    counts
}

/// The entries of a modifier whose outcome can be checked, because nothing else in force changes their header.
fn checkable<'a>(
    modifier: &'a Value,
    direction: Direction,
    context: &Context<'_>,
    most_mentions: usize,
) -> Vec<Modification<'a>> {
    let mut all = modifications(modifier);
    if all.is_empty() || context.client_traffic("headers").to_string().contains("removeOnMatch") {
        return Vec::new();
    }
    let mentions = mentions(context, direction);
    let lua = lua_in_force(context);
    let security = ["jwt", "basicAuth", "apiKeyAuth", "extAuth", "oidc"].map(|key| context.security(key));
    let other_settings = format!("{} {}", json!(context.filters), json!(security)).to_lowercase();
    all.retain(|entry| {
        entry.is_predictable()
            && mentions.get(&entry.name).is_some_and(|count| *count <= most_mentions)
            && !lua.contains(&entry.name)
            && !other_settings.contains(&format!("\"{}\"", entry.name))
    });
    all
}

/// A request in which the client and the backend send every header that two modifiers name, and the checks on what
/// becomes of those. A header that the modifiers in force name more than `most_mentions` times is left out.
pub fn modified(request: &Value, response: &Value, context: &Context<'_>, most_mentions: usize) -> (Case, Vec<Check>) {
    let mut case = context.case();
    let mut checks = Vec::new();

    let own_headers = case.full_request().headers;
    for entry in checkable(request, Direction::Request, context, most_mentions) {
        let is_in_use = own_headers.iter().any(|(name, _)| *name == entry.name)
            || ["authorization", "cookie"].contains(&entry.name.as_str());
        if is_in_use && matches!(entry.action, "add" | "addIfAbsent") {
            continue;
        }
        if !is_in_use && entry.action != "addIfAbsent" {
            let with_header = case.clone().with_header(&entry.name, "gatelab");
            if (context.reaches)(&with_header) {
                case = with_header;
            }
        }
        checks.push(Check::Received(entry.name.clone(), entry.want()));
    }

    let mut echoed = Vec::new();
    for entry in checkable(response, Direction::Response, context, most_mentions) {
        if entry.action != "addIfAbsent" {
            echoed.push(format!("{}:gatelab", entry.name));
        }
        checks.push(Check::Header(entry.name.clone(), entry.want()));
    }
    if !echoed.is_empty() {
        case = case.with_header("x-echo-set-header", &echoed.join(","));
    }
    (case, checks)
}

pub fn header_trial(purpose: &str, request: &Value, response: &Value, context: &Context<'_>, trials: &mut Trials) {
    let (case, checks) = modified(request, response, context, 1);
    if !checks.is_empty() {
        trials.served(purpose, case).check(checks);
    }
}
