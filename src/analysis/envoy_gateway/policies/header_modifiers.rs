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

/// How many of the filters and policies in force name each header, in requests or in responses.
fn mentions(context: &Context<'_>, filter_key: &str, policy_key: &str) -> HashMap<String, usize> {
    let own = ["filters[]", "backendRefs[].filters[]"]
        .into_iter()
        .flat_map(|at| field::values(context.matched.rule, at))
        .map(|it| &it[filter_key]);
    let mut counts = HashMap::new();
    for modifier in own.chain([&context.in_force.get("ClientTrafficPolicy", "headers")[policy_key]]) {
        for name in ["set[].name", "add[].name", "addIfAbsent[].name", "remove[]"]
            .into_iter()
            .flat_map(|at| field::texts(modifier, at))
        {
            *counts.entry(name.to_lowercase()).or_default() += 1;
        }
    }
    counts
}

/// A request in which the client and the backend both send every header that two modifiers name, and what must come of
/// those. A header that something else changes too is left out.
pub fn modified(request: &Value, response: &Value, context: &Context<'_>, sharing: usize) -> (Case, Vec<Check>) {
    let (mut case, mut checks, mut echoed, script) = (context.case(), Vec::new(), Vec::new(), lua_in_force(context));
    let others = format!(
        "{} {}",
        json!(context.filters),
        json!(Vec::from_iter(["jwt", "basicAuth", "apiKeyAuth", "extAuth", "oidc"].map(|key| context.security(key))))
    )
    .to_lowercase();
    let sides = [
        (request, mentions(context, "requestHeaderModifier", "earlyRequestHeaders")),
        (response, mentions(context, "responseHeaderModifier", "lateResponseHeaders")),
    ];
    let removes_by_pattern =
        context.in_force.get("ClientTrafficPolicy", "headers").to_string().contains("removeOnMatch");
    for (side, (modifier, mentions)) in sides.into_iter().enumerate().filter(|_| !removes_by_pattern) {
        for action in ["set", "add", "addIfAbsent", "remove"] {
            for entry in modifier[action].as_array().into_iter().flatten() {
                let (name, value) =
                    (entry.as_str().unwrap_or(entry.text("/name")).to_lowercase(), entry.text("/value"));
                let is_alone = mentions.get(&name).is_some_and(|count| *count <= sharing)
                    && !script.contains(&name)
                    && !others.contains(&format!("\"{name}\""));
                let is_plain = action == "remove" || !(value.is_empty() || value.contains('%'));
                let is_sent = context.case().full_request().headers.iter().any(|(own, _)| *own == name)
                    || ["authorization", "cookie"].contains(&name.as_str());
                if !is_alone
                    || !is_plain
                    || !is_settable(&name)
                    || name.starts_with("access-control-")
                    || name == "vary"
                {
                    continue;
                }
                let with = case.clone().with_header(&name, "gatelab");
                match side {
                    _ if action == "addIfAbsent" => {}
                    0 if !is_sent && (context.reaches)(&with) => case = with,
                    0 => {}
                    _ => echoed.push(format!("{name}:gatelab")),
                }
                let want = match action {
                    "remove" => Want::Absent,
                    "set" => Want::Is(value.into()),
                    _ if is_sent && side == 0 => continue,
                    _ => Want::Contains(value.into()),
                };
                checks.push(if side == 0 { Check::Received(name, want) } else { Check::Header(name, want) });
            }
        }
    }
    (if echoed.is_empty() { case } else { case.with_header("x-echo-set-header", &echoed.join(",")) }, checks)
}

pub fn header_trial(purpose: &str, request: &Value, response: &Value, context: &Context<'_>, trials: &mut Trials) {
    let (case, checks) = modified(request, response, context, 1);
    if !checks.is_empty() {
        trials.served(purpose, case).check(checks);
    }
}
