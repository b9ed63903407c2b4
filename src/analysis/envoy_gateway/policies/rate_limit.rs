//! BackendTrafficPolicy `rateLimit`, local and global, and the controller's setting for the global rate-limit service.

use std::net::IpAddr;

use itertools::Itertools;
use serde_json::{Value, json};

use super::jwt;
use crate::analysis::case::{Case, Check, Mask, Sending, Want};
use crate::analysis::envoy_gateway::caller::{
    AddressSource, Caller, LOOPBACK, addresses_at_edges, addresses_outside, named_path, path_fits, range,
};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses, UnseenField};
use crate::analysis::envoy_gateway::setting::{InForce, Setting};
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Fields, Trials};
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

/// The fields that a burst shows at work.
const COUNTED: Fields = &[
    "local.rules[].limit.requests",
    "local.rules[].limit.unit",
    "local.rules[].clientSelectors",
    "local.rules[].cost.request.from",
    "local.rules[].cost.request.number",
    "global.rules[].limit.requests",
    "global.rules[].limit.unit",
    "global.rules[].clientSelectors",
    "global.rules[].cost.request.from",
    "global.rules[].cost.request.number",
];

const OTHER: &str = "gatelab-other";

/// A value that an inverted condition counts.
const UNNAMED: &str = "gatelab-unnamed";

/// The headers that authentication sets before the request is counted, whatever the client sent.
fn set_by_policies(context: &Context<'_>) -> Vec<String> {
    let mut mask = Mask::default();
    for setting in context.in_force.settings.iter().filter(|setting| setting.policy.kind() == "SecurityPolicy") {
        setting.feature.mask(setting, context.manifests, &mut mask);
    }
    mask.received.into_keys().collect()
}

/// A selector's conditions on headers and query parameters.
fn conditions(selector: &Value) -> impl Iterator<Item = (RequestPart, &Value)> {
    let headers =
        selector.items("/headers").iter().map(|it| (RequestPart::Header(it.text("/name").to_lowercase()), it));
    headers.chain(selector.items("/queryParams").iter().map(|it| (RequestPart::Query(it.text("/name").into()), it)))
}

/// Whether a rule counts a request.
fn counts(rule: &Value, sample: &Sample, address: IpAddr) -> bool {
    let holds = |condition: &Value, fits: bool| fits != (condition["invert"] == true);
    rule.items("/clientSelectors").iter().all(|selector| {
        let methods = selector.items("/methods");
        let source = &selector["sourceCIDR"];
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

/// A caller whom a rule counts.
struct Counted {
    caller: Caller,
    /// A header or parameter in which another value makes a request another client's.
    identity: Option<RequestPart>,
}

impl Counted {
    fn by(rule: &Value, context: &Context<'_>) -> Self {
        let mut counted = Self { caller: context.caller.clone(), identity: None };
        let sample = context.case().sample();
        for selector in rule.items("/clientSelectors") {
            for (part, condition) in conditions(selector) {
                counted.meet_condition(part, condition, &sample, context);
            }
            if let Some(method) = selector.items("/methods").iter().find(|method| method["invert"] != true) {
                counted.caller.parts.push((RequestPart::Method, method.text("/value").into()));
            }
            if let Some(wanted) = selector.get("path")
                && !path_fits(wanted, &sample.path)
                && let Some(path) = named_path(wanted)
            {
                counted.caller.parts.push((RequestPart::Path, path));
            }
            counted.meet_source(&selector["sourceCIDR"], context);
        }
        counted
    }

    fn meet_condition(&mut self, part: RequestPart, condition: &Value, sample: &Sample, context: &Context<'_>) {
        let is_inverted = condition["invert"] == true;
        let pattern = Pattern::new(condition.text("/type"), condition["value"].as_str().unwrap_or("gatelab"));
        let fitting = pattern.samples(|sample| vec![sample]);
        let value = if is_inverted { UNNAMED } else { fitting.first().map_or(OTHER, String::as_str) };

        // A header that is filled from a claim gets its value through the token.
        let is_this_header = |name: &str| part == RequestPart::Header(name.to_lowercase());
        for mapping in field::values(context.security("jwt"), "providers[].claimToHeaders[]") {
            if is_this_header(mapping.text("/header")) {
                jwt::set_claim(&mut self.caller.claims, mapping.text("/claim"), value.into());
            }
        }
        if condition["type"] == "Distinct" && sample.get(&part).is_some() {
            return;
        }
        let is_overwritten = set_by_policies(context).iter().any(|name| is_this_header(name));
        if self.identity.is_none() && !is_overwritten && !is_inverted {
            self.identity = Some(part.clone());
        }
        self.caller.parts.push((part, value.into()));
    }

    fn meet_source(&mut self, source: &Value, context: &Context<'_>) {
        let Some(range) = range(source.text("/value")) else { return };
        if self.caller.address.is_some() {
            return;
        }
        if source["invert"] == true {
            self.caller.address = addresses_outside(range).first().copied();
        } else if !range.contains(&address(&self.caller, context)) {
            self.caller.address = addresses_at_edges(range).first().copied();
        }
    }
}

/// The address that Envoy takes a caller to have.
fn address(caller: &Caller, context: &Context<'_>) -> IpAddr {
    match caller.address {
        Some(address) if !matches!(context.address_source(), AddressSource::Connection) => address,
        _ => context.case_of(caller).request.proxy_protocol.unwrap_or(LOOPBACK),
    }
}

/// How many requests a rule lets through.
#[derive(Default)]
struct Allowance {
    at_once: u64,
    /// How many more it lets through with each second that passes.
    per_second: f64,
}

fn allowance(rule: &Value) -> Allowance {
    let seconds = match rule.text("/limit/unit") {
        "Second" => 1.0,
        "Minute" => 60.0,
        "Hour" => 3600.0,
        _ => 86_400.0,
    };
    let cost = rule["cost"]["request"]["number"].as_u64().unwrap_or(1);
    let at_once = rule["limit"]["requests"].as_u64().unwrap_or_default().checked_div(cost).unwrap_or(u64::MAX);
    Allowance { at_once, per_second: at_once as f64 / seconds }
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

fn depends_on_metadata(rule: &Value) -> bool {
    field::has(rule, "limit.fromMetadata")
        || field::has(rule, "cost.response")
        || rule["cost"]["request"]["from"] == "Metadata"
}

/// Whether a rule asks for a value in a header that authentication overwrites, and that no claim can choose.
fn needs_overwritten_header(rule: &Value, context: &Context<'_>) -> bool {
    let from_claims: Vec<String> =
        field::texts(context.security("jwt"), "providers[].claimToHeaders[].header").map(str::to_lowercase).collect();
    rule.items("/clientSelectors").iter().flat_map(conditions).any(|(part, condition)| match part {
        RequestPart::Header(name) => {
            condition["type"] != "Distinct" && !from_claims.contains(&name) && set_by_policies(context).contains(&name)
        }
        _ => false,
    })
}

/// Whether a rule keeps a separate count for each value of a header or parameter.
fn is_distinct_by(rule: &Value, identity: &RequestPart) -> bool {
    let mut conditions = rule.items("/clientSelectors").iter().flat_map(conditions);
    conditions.any(|(part, condition)| condition["type"] == "Distinct" && part == *identity)
}

/// Adds a burst of requests that uses a rule up. The error says why that cannot be done on this match.
fn try_rule(
    purpose: &str,
    rule: &Value,
    limits: &Value,
    context: &Context<'_>,
    trials: &mut Trials,
) -> Result<(), String> {
    let Counted { caller, identity } = Counted::by(rule, context);
    let case = context.case_of(&caller);
    let address = address(&caller, context);
    if rule["shadowMode"] == true {
        return try_shadow_rule(purpose, rule, limits, case, address, trials);
    }
    let used_rules = counting(limits, &case.sample(), address);
    let is_used = |other: &Value| used_rules.iter().any(|used| std::ptr::eq(*used, other));
    let strictest = used_rules.iter().map(|rule| allowance(rule)).min_by_key(|it| it.at_once).unwrap_or_default();
    let allowed = strictest.at_once;

    let changes_caller = caller.address != context.caller.address || caller.parts.len() != context.caller.parts.len();
    let may_be_unauthorized = changes_caller && !context.security("authorization").is_null();
    if needs_overwritten_header(rule, context) || !is_used(rule) || !(context.reaches)(&case) || may_be_unauthorized {
        return Err("no request that it counts can be sent to its routes".into());
    }
    if used_rules.iter().any(|rule| depends_on_metadata(rule)) {
        return Err("its cost or limit comes from metadata".into());
    }
    if allowed < allowance(rule).at_once {
        return Err("a stricter rule counts the same requests".into());
    }
    if allowed > LARGEST_LIMIT {
        return Err(format!("it would take {allowed} requests"));
    }

    let mut checks = vec![Check::Limit { allowed: allowed as usize, per_second: strictest.per_second }];
    let mut other = Vec::new();
    // Another client is still served afterwards, unless a rule that the burst used up counts that client too.
    if let Some(identity) = identity {
        let other_client = case.clone().with(identity.clone(), OTHER);
        let has_room = |other_rule: &Value| {
            let at_once = allowance(other_rule).at_once;
            at_once > 2 * allowed + 1
                || (std::ptr::eq(other_rule, rule) && is_distinct_by(rule, &identity))
                || (at_once > 0 && !is_used(other_rule))
        };
        if (context.reaches)(&other_client)
            && counting(limits, &other_client.sample(), address).into_iter().all(has_room)
        {
            other.push((identity, OTHER.into()));
            checks.push(Check::fact("another client", "served"));
        }
    }
    let most = 2 * allowed as usize + 10;
    let trial = trials.checked(purpose, case.clone().sent(Sending::Burst { most, other })).check(checks).shows(COUNTED);
    if context.client_traffic("headers")["disableRateLimitHeaders"] == true {
        trial.check([Check::Header("x-ratelimit-limit".into(), Want::Absent).hoped()]);
        trial.shows_of_listener.push(("headers", "disableRateLimitHeaders"));
    }
    if let Some(is_shared) = rule["shared"].as_bool()
        && used_rules.len() == 1
        && let Some(path) = path_of_another_route(rule, &case, address, context)
    {
        let other = vec![(RequestPart::Path, path)];
        trials
            .checked(format!("{purpose} on another route"), case.sent(Sending::Burst { most, other }))
            .check([Check::fact("another client", if is_shared { "refused" } else { "served" }).hoped()])
            .shows(&["global.rules[].shared"]);
    }
    Ok(())
}

/// A rule in shadow mode counts requests, and refuses none.
fn try_shadow_rule(
    purpose: &str,
    rule: &Value,
    limits: &Value,
    case: Case,
    address: IpAddr,
    trials: &mut Trials,
) -> Result<(), String> {
    let most = allowance(rule).at_once.saturating_add(2);
    let is_stricter = |other: &&Value| allowance(other).at_once < most;
    let sample = case.sample();
    if !counts(rule, &sample, address)
        || most > LARGEST_LIMIT
        || counting(limits, &sample, address).iter().any(is_stricter)
    {
        return Err("no burst that only it counts can be sent to its routes".into());
    }
    let burst = case.sent(Sending::Burst { most: most as usize, other: Vec::new() });
    let trial = trials.checked(purpose, burst).check([Check::AllServed]);
    trial.shows(COUNTED).shows(&["local.rules[].shadowMode", "global.rules[].shadowMode"]);
    Ok(())
}

/// A path on the same host that another route with the same policies takes, and that the rule counts as well.
fn path_of_another_route(rule: &Value, case: &Case, address: IpAddr, context: &Context<'_>) -> Option<String> {
    let Context { router, listener, .. } = *context;
    let table = router.table(listener, &case.request.host);
    table.into_iter().filter(|other| !std::ptr::eq(other.route, context.matched.route)).find_map(|other| {
        let path = other.samples().into_iter().next()?.path;
        let sample = case.clone().with(RequestPart::Path, &path).sample();
        let is_taken = std::ptr::eq(&router.matches[router.winner(listener, &case.request.host, &sample)?], other);
        let has_the_policies =
            InForce::new(&router.topology, other.rule, listener).attached == context.in_force.attached;
        (is_taken && has_the_policies && counts(rule, &sample, address)).then_some(path)
    })
}

pub struct RateLimit;

impl Feature for RateLimit {
    fn summary(&self, setting: &Setting<'_>) -> Option<String> {
        let limits = with_the_parents_rules(setting);
        let words = |limit: &Value| {
            let unit = limit.text("/unit").to_lowercase();
            format!("{} {} {unit}", limit["requests"], if unit == "hour" { "an" } else { "a" })
        };
        let all = field::values(&limits, "local.rules[].limit").chain(field::values(&limits, "global.rules[].limit"));
        Some(all.map(words).unique().join(", ")).filter(|words| !words.is_empty())
    }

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
            reason: "only the rate-limit service knows the limit, and no request reached it",
        })
    }

    fn relax(&self, policy: &mut Edit) {
        policy.raise("spec.rateLimit.local.rules[].limit.requests", LIFTED_LIMIT);
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["rate_limited"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if !context.has_backends() {
            return;
        }
        let limits = with_the_parents_rules(setting);
        for scope in ["local", "global"] {
            for (index, rule) in limits[scope].items("/rules").iter().enumerate() {
                let purpose = format!("{scope} rate limit {index}");
                if !context.traffic("faultInjection").is_null() {
                    trials.skip(purpose, "an injected fault would spoil the count");
                } else if let Err(reason) = try_rule(&purpose, rule, &limits, context, trials) {
                    trials.skip(purpose, reason);
                }
            }
        }
        // Releases differ in which of the parent's rules survive a merge.
        if setting.parent.is_some() {
            for trial in &mut trials.list {
                trial.checks = trial.checks.drain(..).map(Check::hoped).collect();
            }
        }
    }
}

/// A merge adds the parent policy's rules to a policy's own, where it would replace any other list.
fn with_the_parents_rules(setting: &Setting<'_>) -> Value {
    let policies = || [setting.policy].into_iter().chain(setting.parent);
    let rules =
        |scope: &str| Vec::from_iter(policies().flat_map(|policy| policy["spec"]["rateLimit"][scope].items("/rules")));
    json!({"local": {"rules": rules("local")}, "global": {"rules": rules("global")}})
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
