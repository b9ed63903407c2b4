//! Header modifiers, which a route's filters and a ClientTrafficPolicy's `headers` write in the same form.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::scripts::lua_in_force;
use crate::analysis::case::{Case, Check, Want};
use crate::analysis::envoy_gateway::trial::{Context, Fields, Trials};
use crate::analysis::routing::pattern::Pattern;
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

impl Direction {
    /// The key of its modifier in a filter, and in a ClientTrafficPolicy's `headers`.
    fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::Request => ("requestHeaderModifier", "earlyRequestHeaders"),
            Self::Response => ("responseHeaderModifier", "lateResponseHeaders"),
        }
    }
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

    /// What is left to hope for where the outcome is not sure.
    fn hope(&self) -> Want {
        if self.action != "remove" && self.value.contains('%') { Want::PRESENT } else { self.want() }
    }
}

/// The entries of `removeOnMatch`.
fn removed_names(modifier: &Value) -> impl Iterator<Item = Pattern> {
    modifier.items("/removeOnMatch").iter().map(|entry| {
        let literal = regex::escape(&entry.text("/value").to_lowercase());
        let expression = match entry.text("/type") {
            "RegularExpression" => entry.text("/value").into(),
            "Prefix" => format!("{literal}.*"),
            "Suffix" => format!(".*{literal}"),
            _ => literal,
        };
        Pattern::new("RegularExpression", &expression)
    })
}

fn modifications(modifier: &Value) -> Vec<Modification<'_>> {
    let mut all = Vec::new();
    for action in ["set", "add", "addIfAbsent", "remove"] {
        for entry in modifier[action].items("") {
            let name = entry.as_str().unwrap_or(entry.text("/name")).to_lowercase();
            all.push(Modification { action, name, value: entry.text("/value") });
        }
    }
    let samples = removed_names(modifier).filter_map(|pattern| pattern.values().into_iter().next());
    all.extend(samples.map(|name| Modification { action: "remove", name, value: "" }));
    all
}

/// How often the modifiers in force name each header.
fn mentions(context: &Context<'_>, direction: Direction) -> HashMap<String, usize> {
    let (filter_key, policy_key) = direction.keys();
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
    if all.is_empty() {
        return all;
    }
    let removed: Vec<Pattern> = removed_names(&context.client_traffic("headers")[direction.keys().1]).collect();
    let mentions = mentions(context, direction);
    let lua = lua_in_force(context);
    let security = ["jwt", "basicAuth", "apiKeyAuth", "extAuth", "oidc"].map(|key| context.security(key));
    let other_settings = format!("{} {}", json!(context.filters), json!(security)).to_lowercase();
    all.retain(|entry| {
        entry.is_predictable()
            && entry.name.parse::<http::HeaderName>().is_ok()
            && mentions.get(&entry.name).is_none_or(|count| *count <= most_mentions)
            && (entry.action != "remove"
                || !mentions.contains_key(&entry.name)
                || !removed.iter().any(|it| it.fits(&entry.name)))
            && (entry.action == "remove" || !removed.iter().any(|pattern| pattern.fits(&entry.name)))
            && !lua.contains(&entry.name)
            && !other_settings.contains(&format!("\"{}\"", entry.name))
    });
    all
}

/// A request in which the client and the backend send every header that two modifiers name, and the checks on what
/// becomes of those. Where the outcome is not sure, as for a header that the modifiers in force name more than
/// `most_mentions` times, it is only hoped for.
pub fn modified([request, response]: [&Value; 2], context: &Context<'_>, most_mentions: usize) -> (Case, Vec<Check>) {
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
    let sure = checks.clone();
    for entry in modifications(request) {
        if !sure.iter().any(|check| matches!(check, Check::Received(name, _) if *name == entry.name)) {
            checks.push(Check::Received(entry.name.clone(), entry.hope()).hoped());
        }
    }
    for entry in modifications(response) {
        if !sure.iter().any(|check| matches!(check, Check::Header(name, _) if *name == entry.name)) {
            checks.push(Check::Header(entry.name.clone(), entry.hope()).hoped());
        }
    }
    (case, checks)
}

/// `modifiers` are those for the request and for the response, and `fields` are theirs.
pub fn header_trials(
    purpose: &str,
    modifiers: [&Value; 2],
    fields: Fields,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    let (case, checks) = modified(modifiers, context, 1);
    if !checks.is_empty() {
        trials.served(purpose, case).check(checks).shows(fields);
    }
}

/// As `header_trials`, for a listener's modifiers. They are seen at work only on a rule that leaves their headers alone.
pub fn listener_header_trials(modifiers: [&Value; 2], fields: Fields, context: &Context<'_>, trials: &mut Trials) {
    let purpose = "early and late headers";
    let is_shared = |(modifier, direction): (&Value, Direction)| {
        let mentions = mentions(context, direction);
        modifications(modifier).iter().any(|entry| mentions.get(&entry.name).is_some_and(|count| *count > 1))
    };
    if !modifiers.into_iter().zip([Direction::Request, Direction::Response]).any(is_shared) {
        return header_trials(purpose, modifiers, fields, context, trials);
    }
    trials.skip(purpose, "a filter of each rule changes the same headers");
    let (case, mut checks) = modified(modifiers, context, 1);
    checks.retain(|check| !matches!(check, Check::Hoped(_)));
    if !checks.is_empty() {
        trials.served(format!("{purpose} that the rule leaves alone"), case).check(checks);
    }
}
