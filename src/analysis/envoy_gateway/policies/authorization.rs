//! SecurityPolicy `authorization`.

use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::{Value, json};

use super::jwt;
use crate::analysis::case::Check;
use crate::analysis::envoy_gateway::caller::{
    AddressSource, Caller, LOOPBACK, SOME_ADDRESS, addresses_at_edges, addresses_outside, named_path, path_fits, range,
};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::model::k8s::{Object, field};

pub const TERM: Term = Term::tried("the authorization rules", &["rbac"], &["authorization"]);

const OTHER: &str = "gatelab-other";
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "DELETE", "PATCH"];

/// Whether a rule applies to a request, or `None` if that rests on a CEL expression.
fn applies(rule: &Value, caller: &Caller, sample: &Sample, address: IpAddr) -> Option<bool> {
    let principal = &rule["principal"];
    let operation = &rule["operation"];
    let any =
        |list: &[Value], test: &dyn Fn(&str) -> bool| list.is_empty() || list.iter().any(|item| test(item.text("")));
    let has_header = |header: &Value| {
        let value = sample.get(&RequestPart::Header(header.text("/name").to_lowercase()));
        any(header.items("/values"), &|wanted| value == Some(wanted))
    };
    let claims = Value::Object(caller.claims.clone());
    let has_claim = |claim: &Value| {
        let own = claims.pointer(&format!("/{}", claim.text("/name").replace('.', "/"))).unwrap_or(&Value::Null);
        any(claim.items("/values"), &|wanted| {
            own == wanted || own.as_array().is_some_and(|list| list.contains(&wanted.into()))
        })
    };
    let jwt = &principal["jwt"];
    let fits = any(principal.items("/clientCIDRs"), &|cidr| range(cidr).is_some_and(|range| range.contains(&address)))
        && principal.items("/headers").iter().all(has_header)
        && (jwt.is_null() || jwt["provider"].as_str() == caller.provider.as_deref())
        && jwt.items("/claims").iter().all(has_claim)
        && jwt.items("/scopes").iter().all(|scope| claims.text("/scope").split(' ').any(|own| scope == own))
        && any(operation.items("/methods"), &|method| sample.get(&RequestPart::Method) == Some(method))
        && (operation["path"].is_null() || path_fits(&operation["path"], &sample.path));
    if fits && rule["cel"].is_string() { None } else { Some(fits) }
}

/// Whether a caller is allowed. `None` where that cannot be known, or its request cannot be sent to this rule.
fn allows(setting: &Setting<'_>, context: &Context<'_>, caller: &Caller) -> Option<bool> {
    let case = context.case_of(caller);
    let source = context.address_source();
    let changes_request = caller.parts.iter().any(|(part, _)| matches!(part, RequestPart::Method | RequestPart::Path));
    let can_choose_address = !matches!(source, AddressSource::Connection)
        && (context.is_http() || matches!(source, AddressSource::ProxyProtocol));
    if !(context.reaches)(&case)
        || (changes_request && context.method().is_none())
        || (caller.address.is_some() && !can_choose_address)
    {
        return None;
    }
    let sample = case.sample();
    let address = caller.address.unwrap_or(LOOPBACK);
    for rule in setting.value.items("/rules") {
        if applies(rule, caller, &sample, address)? {
            return Some(rule["action"] == "Allow");
        }
    }
    Some(setting.value["defaultAction"] == "Allow")
}

/// A caller whom no rule names.
fn stranger(setting: &Setting<'_>, context: &Context<'_>) -> Caller {
    let by_address = field::has(&setting.value, "rules[].principal.clientCIDRs");
    Caller {
        address: (by_address && !matches!(context.address_source(), AddressSource::Connection)).then_some(SOME_ADDRESS),
        ..Caller::default()
    }
}

fn set_claim(caller: &mut Caller, claim: &Value, value: &str) {
    let value = if claim["valueType"] == "StringArray" { json!([value]) } else { value.into() };
    jwt::set_claim(&mut caller.claims, claim.text("/name"), value);
}

fn header_part(header: &Value) -> RequestPart {
    RequestPart::Header(header.text("/name").to_lowercase())
}

fn client_ranges(rule: &Value) -> impl Iterator<Item = IpNet> {
    field::texts(rule, "principal.clientCIDRs[]").filter_map(range)
}

/// A caller whom a rule is tried with.
struct Candidate {
    caller: Caller,
    /// What follows the rule's name in the trial's purpose, such as ` with POST`.
    description: String,
}

impl Candidate {
    fn new(caller: Caller, description: String) -> Self {
        Self { caller, description }
    }

    fn from_address(caller: &Caller, address: IpAddr) -> Self {
        let caller = Caller { address: Some(address), ..caller.clone() };
        Self { caller, description: format!(" from {address}") }
    }
}

/// A caller who meets each of a rule's conditions with the first value that it lists.
fn named_caller(rule: &Value, stranger: &Caller, sample: &Sample) -> Caller {
    let jwt = &rule["principal"]["jwt"];
    let mut caller = Caller { provider: jwt["provider"].as_str().map(Into::into), ..stranger.clone() };
    if let Some(range) = client_ranges(rule).next() {
        caller.address = addresses_at_edges(range).first().copied().or(caller.address);
    }
    for header in rule.items("/principal/headers") {
        caller.parts.push((header_part(header), header.text("/values/0").into()));
    }
    if let Some(method) = field::texts(rule, "operation.methods[]").next() {
        caller.parts.push((RequestPart::Method, method.into()));
    }
    if let Some(wanted) = rule["operation"].get("path")
        && !path_fits(wanted, &sample.path)
        && let Some(path) = named_path(wanted)
    {
        caller.parts.push((RequestPart::Path, path));
    }
    for claim in jwt.items("/claims") {
        set_claim(&mut caller, claim, claim.text("/values/0"));
    }
    let scopes: Vec<&str> = field::texts(jwt, "scopes[]").collect();
    if !scopes.is_empty() {
        caller.claims.insert("scope".into(), scopes.join(" ").into());
    }
    caller
}

/// A caller whom the rule names, and then callers who differ from that one in one condition each.
fn candidates(rule: &Value, stranger: &Caller, sample: &Sample) -> Vec<Candidate> {
    let named = named_caller(rule, stranger, sample);
    let first = match named.address {
        Some(address) if client_ranges(rule).any(|range| range.contains(&address)) => {
            Candidate::from_address(&named, address)
        }
        _ => Candidate::new(named.clone(), String::new()),
    };
    let mut candidates = vec![first];
    for range in client_ranges(rule) {
        for address in addresses_at_edges(range).into_iter().chain(addresses_outside(range)) {
            if Some(address) != named.address {
                candidates.push(Candidate::from_address(&named, address));
            }
        }
    }
    candidates.extend(with_other_requests(rule, &named));
    candidates.extend(with_other_tokens(&rule["principal"]["jwt"], &named));
    candidates
}

/// Callers who send another value in one header, or another method.
fn with_other_requests(rule: &Value, named: &Caller) -> Vec<Candidate> {
    let sending = |part: RequestPart, value: &str| {
        let mut caller = named.clone();
        caller.parts.push((part, value.into()));
        caller
    };
    let mut candidates = Vec::new();
    for header in rule.items("/principal/headers") {
        for (index, value) in field::texts(header, "values[]").chain([OTHER]).enumerate().skip(1) {
            let which = if value == OTHER { "another".into() } else { format!("value {} of", index + 1) };
            let description = format!(" with {which} {}", header.text("/name"));
            candidates.push(Candidate::new(sending(header_part(header), value), description));
        }
    }
    let methods: Vec<&str> = field::texts(rule, "operation.methods[]").collect();
    if !methods.is_empty() {
        let unlisted = METHODS.into_iter().find(|method| !methods.contains(method));
        for method in methods.iter().copied().skip(1).chain(unlisted) {
            candidates.push(Candidate::new(sending(RequestPart::Method, method), format!(" with {method}")));
        }
    }
    candidates
}

/// Callers whose token has another value in one claim, or lacks one scope.
fn with_other_tokens(jwt: &Value, named: &Caller) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for claim in jwt.items("/claims") {
        for value in field::texts(claim, "values[]").skip(1).chain([OTHER]) {
            let mut caller = named.clone();
            set_claim(&mut caller, claim, value);
            candidates.push(Candidate::new(caller, format!(" with the claim {}={value}", claim.text("/name"))));
        }
    }
    for scope in field::texts(jwt, "scopes[]") {
        let others = field::texts(jwt, "scopes[]").filter(|other| *other != scope).chain([OTHER]).join(" ");
        let mut caller = named.clone();
        caller.claims.insert("scope".into(), others.into());
        candidates.push(Candidate::new(caller, format!(" without the scope {scope}")));
    }
    candidates
}

/// gatelab does not evaluate CEL. It sends the path and the method that an expression spells out, and counts the
/// expression as seen at work if that request gets the rule's action while the match's own gets the default.
fn expression_trials(
    name: &str,
    rule: &Value,
    named: &Caller,
    setting: &Setting<'_>,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    let mut caller = named.clone();
    for literal in rule.text("/cel").split(['\'', '"']).skip(1).step_by(2) {
        if literal.starts_with('/') && literal.parse::<http::uri::PathAndQuery>().is_ok() {
            caller.parts.push((RequestPart::Path, literal.into()));
        } else if METHODS.contains(&literal) {
            caller.parts.push((RequestPart::Method, literal.into()));
        }
    }
    let case = context.case_of(&caller);
    let default = &setting.value["defaultAction"];
    let is_telling = caller.parts.len() > named.parts.len() && (rule["action"] == "Allow") != (default == "Allow");
    if !is_telling || !context.is_proxied() || !(context.reaches)(&case) {
        return trials.skip(name, "gatelab does not evaluate CEL");
    }
    let outcome =
        |action: &Value| if action == "Allow" { Check::AllServed.hoped() } else { Check::Status(403).hoped() };
    trials
        .checked(format!("{name} with what its expression names"), case)
        .check([outcome(&rule["action"])])
        .shows(&["rules[]"])
        .for_closed_routes_too();
    trials
        .checked(format!("{name} without what its expression names"), context.case_of(named))
        .check([outcome(default)])
        .shows(&["defaultAction"])
        .for_closed_routes_too();
}

pub struct Authorization;

impl Feature for Authorization {
    fn summary(&self, setting: &Setting<'_>) -> Option<String> {
        let by_address = field::has(&setting.value, "rules[].principal.clientCIDRs");
        Some(if by_address { "address list (see --from)" } else { "authorization rules" }.into())
    }

    fn address_fields(&self) -> &'static [&'static str] {
        &["spec.authorization.rules[].principal.clientCIDRs"]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.remove_if("spec.authorization.rules[]", "removed: a sandbox has no GeoIP database", |rule| {
            field::has(rule, "principal.clientIPGeoLocations")
        });
    }

    fn applies_to_connections(&self) -> bool {
        true
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["rbac_access_denied"])
    }

    fn choose_caller(&self, setting: &Setting<'_>, context: &Context<'_>, caller: &mut Caller) -> bool {
        let stranger = stranger(setting, context);
        let sample = context.plain.sample();
        let named = setting.value.items("/rules").iter().flat_map(|rule| candidates(rule, &stranger, &sample));
        let mut callers = [stranger.clone()].into_iter().chain(named.map(|candidate| candidate.caller));
        let allowed = callers.find(|caller| allows(setting, context, caller) == Some(true));
        *caller = allowed.clone().unwrap_or(stranger);
        allowed.is_some()
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let stranger = stranger(setting, context);
        let sample = context.plain.sample();
        if let Some(is_allowed) = allows(setting, context, &stranger) {
            let trial = trials.served_if(is_allowed, "a client that no rule names", context.case_of(&stranger));
            trial.shows(&["defaultAction"]).on_every_match = !is_allowed;
        }
        // The rules that a merge replaced are tried too, since people expect those to hold still.
        let replaced = setting.parent.map(|parent| parent.items("/spec/authorization/rules")).unwrap_or_default();
        for (index, rule) in setting.value.items("/rules").iter().chain(replaced).enumerate() {
            let name = rule["name"].as_str().map_or_else(|| format!("rule {index}"), |name| format!("rule {name}"));
            for (number, candidate) in candidates(rule, &stranger, &sample).into_iter().enumerate() {
                let purpose = format!("{name}{}", candidate.description);
                match allows(setting, context, &candidate.caller) {
                    Some(is_allowed) => {
                        let trial = trials.served_if(is_allowed, purpose, context.case_of(&candidate.caller));
                        trial.shows(&["defaultAction", "rules[].name", "rules[].action", "rules[].operation"]);
                        trial.shows(&[
                            "rules[].principal.clientCIDRs",
                            "rules[].principal.headers",
                            "rules[].principal.jwt",
                        ]);
                    }
                    // Only the caller whom the rule names is worth a note.
                    None if number > 0 => {}
                    None if rule["cel"].is_string() => {
                        expression_trials(&name, rule, &candidate.caller, setting, context, trials);
                    }
                    None => trials.skip(purpose, "no request that the rule names can be sent to its routes"),
                }
            }
        }
    }
}
