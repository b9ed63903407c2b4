//! BackendTrafficPolicy `rateLimit`, local and global, and the controller's setting for the global rate-limit service.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::jwt;
use crate::analysis::case::{Check, Mask, Sending};
use crate::analysis::envoy_gateway::caller::{AddressSource, Caller, edges, named_path, path_fits, range};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses, UnseenField};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::pattern::Pattern;
use crate::model::k8s::{Object, field};

pub const TERM: Term = Term::tried("a rate limit", &["ratelimit", "rate_limit"], &["rateLimit"]);

/// The most requests that are quick to send.
const LARGEST_LIMIT: u64 = 1000;

/// A limit that the probes never reach.
const LIFTED_LIMIT: u64 = 1_000_000;

/// The key of the controller's settings that switches on the global rate-limit service.
pub const SERVICE_KEY: &str = "rateLimit";

const OTHER: &str = "gatelab-other";

/// A value that an inverted condition counts.
const UNNAMED: &str = "gatelab-unnamed";

/// The headers that authentication sets before the request is counted, whatever the client sent.
fn set_by_policies(context: &Context<'_>) -> Vec<String> {
    let mut mask = Mask::default();
    let settings = context.in_force.settings.iter().filter(|setting| setting.policy.kind() == "SecurityPolicy");
    settings.for_each(|setting| setting.feature.mask(setting, context.manifests, &mut mask));
    mask.received.into_keys().collect()
}

/// A condition of a selector on a header or a query parameter.
fn conditions(selector: &Value) -> impl Iterator<Item = (RequestPart, &Value)> {
    let headers =
        selector.items("/headers").iter().map(|it| (RequestPart::Header(it.text("/name").to_lowercase()), it));
    headers.chain(selector.items("/queryParams").iter().map(|it| (RequestPart::Query(it.text("/name").into()), it)))
}

/// Whether a rule counts a request.
fn counts(rule: &Value, sample: &Sample, address: IpAddr) -> bool {
    let holds = |condition: &Value, fits: bool| fits != (condition["invert"] == true);
    rule.items("/clientSelectors").iter().all(|selector| {
        let (methods, source) = (selector.items("/methods"), &selector["sourceCIDR"]);
        let fits = |it: &Value, value: &str| {
            it["type"] == "Distinct" || Pattern::new(it.text("/type"), it.text("/value")).fits(value)
        };
        conditions(selector).all(|(part, it)| holds(it, sample.get(&part).is_some_and(|value| fits(it, value))))
            && (methods.is_empty()
                || methods.iter().any(|it| holds(it, sample.get(&RequestPart::Method) == it["value"].as_str())))
            && (selector["path"].is_null() || path_fits(&selector["path"], &sample.path))
            && (source.is_null()
                || holds(source, range(source.text("/value")).is_some_and(|range| range.contains(&address))))
    })
}

/// A caller whom the rule counts, and the change that makes a request another client's.
fn selected(rule: &Value, context: &Context<'_>) -> (Caller, Vec<(RequestPart, String)>) {
    let (mut caller, mut other, sample) = (context.caller.clone(), Vec::new(), context.case().sample());
    for selector in rule.items("/clientSelectors") {
        for (part, condition) in conditions(selector) {
            let fitting = Pattern::new(condition.text("/type"), condition["value"].as_str().unwrap_or("gatelab"))
                .samples(|it| vec![it]);
            let is_set = condition["type"] == "Distinct" && sample.get(&part).is_some();
            let value =
                if condition["invert"] == true { UNNAMED } else { fitting.first().map_or(OTHER, String::as_str) };
            let is_header = |name: &str| part == RequestPart::Header(name.to_lowercase());
            let mappings = field::values(context.security("jwt"), "providers[].claimToHeaders[]");
            for mapping in mappings.filter(|mapping| is_header(mapping.text("/header"))) {
                jwt::set_claim(&mut caller.claims, mapping.text("/claim"), value.into());
            }
            let is_own = !set_by_policies(context).iter().any(|name| is_header(name));
            if other.is_empty() && !is_set && is_own && condition["invert"] != true {
                other.push((part.clone(), OTHER.into()));
            }
            caller.parts.extend((!is_set).then(|| (part, value.into())));
        }
        let method = selector.items("/methods").iter().find(|method| method["invert"] != true);
        caller.parts.extend(method.map(|method| (RequestPart::Method, method.text("/value").into())));
        let path = selector.get("path").filter(|path| !path_fits(path, &sample.path));
        caller.parts.extend(path.and_then(named_path).map(|path| (RequestPart::Path, path)));
        let source = range(selector.text("/sourceCIDR/value"))
            .filter(|range| !range.contains(&address(&caller, context)) || selector["sourceCIDR"]["invert"] == true);
        if let Some(range) = source.filter(|_| caller.address.is_none()) {
            caller.address = edges(range)[usize::from(selector["sourceCIDR"]["invert"] == true)].first().copied();
        }
    }
    (caller, other)
}

/// The address that Envoy takes a caller to have.
fn address(caller: &Caller, context: &Context<'_>) -> IpAddr {
    let sent = context.admitted(caller, None).0.request;
    let is_chosen = |_: &IpAddr| !matches!(context.address_source(), AddressSource::Connection);
    caller.address.filter(is_chosen).or(sent.proxy_protocol).unwrap_or([127, 0, 0, 1].into())
}

/// How many requests a rule lets through at once, and how many more each second.
fn allowance(rule: &Value) -> (u64, f64) {
    let units = [("Second", 1.0), ("Minute", 60.0), ("Hour", 3600.0)];
    let seconds =
        units.into_iter().find(|(unit, _)| rule["limit"]["unit"] == *unit).map_or(86_400.0, |(_, seconds)| seconds);
    let cost = rule["cost"]["request"]["number"].as_u64().unwrap_or(1);
    let requests = rule["limit"]["requests"].as_u64().unwrap_or_default().checked_div(cost).unwrap_or(u64::MAX);
    (requests, requests as f64 / seconds)
}

/// The rules that count a request. The local default counts only those that no other local rule does.
fn counting<'a>(limits: &'a Value, sample: &Sample, address: IpAddr) -> Vec<&'a Value> {
    let of =
        |scope: &str| Vec::from_iter(limits[scope].items("/rules").iter().filter(|rule| counts(rule, sample, address)));
    let mut local = of("local");
    if local.iter().any(|rule| field::has(rule, "clientSelectors[]")) {
        local.retain(|rule| field::has(rule, "clientSelectors[]"));
    }
    local.into_iter().chain(of("global")).filter(|rule| rule["shadowMode"] != true).collect()
}

/// Why a rule cannot be tried on this match, if it cannot. Otherwise its trial is added.
fn try_rule(purpose: &str, rule: &Value, limits: &Value, context: &Context<'_>, trials: &mut Trials) -> Option<String> {
    let (caller, other) = selected(rule, context);
    let (case, address) = (context.admitted(&caller, None).0, address(&caller, context));
    let rules = counting(limits, &case.sample(), address);
    let (allowed, per_second) =
        rules.iter().map(|rule| allowance(rule)).min_by_key(|(allowed, _)| *allowed).unwrap_or_default();
    let from_metadata = |rule: &&Value| {
        field::has(rule, "limit.fromMetadata")
            || field::has(rule, "cost.response")
            || rule["cost"]["request"]["from"] == "Metadata"
    };
    let changes_caller = (caller.address, caller.parts.len()) != (context.caller.address, context.caller.parts.len());
    let claimed: Vec<String> =
        field::texts(context.security("jwt"), "providers[].claimToHeaders[].header").map(str::to_lowercase).collect();
    let is_out_of_reach = |(part, condition): (RequestPart, &Value)| match part {
        RequestPart::Header(name) => {
            condition["type"] != "Distinct" && !claimed.contains(&name) && set_by_policies(context).contains(&name)
        }
        _ => false,
    };
    if rule.items("/clientSelectors").iter().flat_map(conditions).any(is_out_of_reach)
        || !rules.iter().any(|it| std::ptr::eq(*it, rule))
        || !(context.reaches)(&case)
        || (changes_caller && !context.security("authorization").is_null())
    {
        return Some("no request that it counts can be sent to its routes".into());
    } else if rules.iter().any(from_metadata) {
        return Some("its cost or limit comes from metadata".into());
    } else if allowed < allowance(rule).0 {
        return Some("a stricter rule counts the same requests".into());
    } else if allowed > LARGEST_LIMIT {
        return Some(format!("it would take {allowed} requests"));
    }
    // Another client is served still, unless a rule that is used up counts it too.
    let stranger = other.iter().fold(case.clone(), |case, (part, value)| case.with(part.clone(), value));
    let is_distinct = |it: &&Value| {
        std::ptr::eq(*it, rule)
            && rule
                .items("/clientSelectors")
                .iter()
                .flat_map(conditions)
                .any(|(part, it)| it["type"] == "Distinct" && part == other[0].0)
    };
    let has_room = |it: &&Value| {
        allowance(it).0 > 2 * allowed + 1
            || is_distinct(it)
            || (allowance(it).0 > 0 && !rules.iter().any(|used| std::ptr::eq(*used, *it)))
    };
    let is_apart = !other.is_empty()
        && (context.reaches)(&stranger)
        && counting(limits, &stranger.sample(), address).iter().all(has_room);
    let burst = Sending::Burst { most: 2 * allowed as usize + 10, other: if is_apart { other } else { Vec::new() } };
    let limit = Check::Limit { allowed: allowed as usize, per_second };
    trials
        .checked(purpose, case.sent(burst))
        .check([limit])
        .check(is_apart.then(|| Check::fact("another client", "served")));
    None
}

pub struct RateLimit;

impl Feature for RateLimit {
    fn is_used_up(&self) -> bool {
        true
    }

    fn address_fields(&self) -> &'static [&'static str] {
        &[
            "spec.rateLimit.local.rules[].clientSelectors[].sourceCIDR",
            "spec.rateLimit.global.rules[].clientSelectors[].sourceCIDR",
        ]
    }

    fn unsteady_headers(&self) -> &'static [&'static str] {
        &["x-ratelimit-re", "retry-after"]
    }

    fn unseen_field(&self) -> Option<UnseenField> {
        Some(UnseenField {
            field: "spec.rateLimit.global",
            reason: "the rate-limit service holds it, and no request came near it",
        })
    }

    fn relax(&self, policy: &mut Edit) {
        policy.raise("spec.rateLimit.local.rules[].limit.requests", LIFTED_LIMIT);
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["rate_limited"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        for scope in ["local", "global"] {
            for (index, rule) in setting.value[scope]
                .items("/rules")
                .iter()
                .enumerate()
                .filter(|_| !context.expected.targets().is_empty())
            {
                let purpose = format!("{scope} rate limit {index}");
                let reason = match (setting.base, context.traffic("faultInjection").is_null()) {
                    (None, true) => try_rule(&purpose, rule, &setting.value, context, trials),
                    _ => Some("a merged limit or an injected fault would spoil the count".into()),
                };
                reason.into_iter().for_each(|reason| trials.skip(&purpose, reason));
            }
        }
    }
}

/// Raises the global limits of a policy, which `relax` leaves alone because the stand-in service can be switched off.
pub fn lift_global_limits(policy: &mut Edit) {
    policy.raise("spec.rateLimit.global.rules[].limit.requests", LIFTED_LIMIT);
}

/// Whether the controller's settings switch on global rate limits.
pub fn has_service(controller_config: &Value) -> bool {
    controller_config.get(SERVICE_KEY).is_some()
}

/// Empties the settings of the rate-limit service. In a scenario, that asks for the stand-in service.
pub fn clear_service_settings(controller_config: &mut Value) {
    if has_service(controller_config) {
        controller_config[SERVICE_KEY] = json!({});
    }
}

/// If the settings switch on global rate limits, changes them to need neither upstream's service nor Redis. Envoy then
/// calls the stand-in service, and lets requests pass until that has been started.
pub fn use_stand_in_rate_limits(controller_config: &mut Value) {
    if has_service(controller_config) {
        let backend = json!({"type": "Redis", "redis": {"url": "localhost:6379"}});
        // At upstream's timeout of 20 ms, a busy machine would let requests past a limit.
        controller_config[SERVICE_KEY] = json!({"backend": backend, "failClosed": false, "timeout": "3s"});
        let no_replicas = json!({"provider": {"kubernetes": {"rateLimitDeployment": {"replicas": 0}}}});
        json_patch::merge(controller_config, &no_replicas);
    }
}
