//! SecurityPolicy `authorization`.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::jwt;
use crate::analysis::envoy_gateway::caller::{
    AddressSource, Caller, SOME_ADDRESS, edges, named_path, path_fits, range,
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
    let (principal, operation) = (&rule["principal"], &rule["operation"]);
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
    let (case, source) = (context.admitted(caller, None).0, context.address_source());
    let changes_request = caller.parts.iter().any(|(part, _)| matches!(part, RequestPart::Method | RequestPart::Path));
    let can_choose_address = !matches!(source, AddressSource::Connection)
        && (context.is_http() || matches!(source, AddressSource::ProxyProtocol));
    if !(context.reaches)(&case)
        || (changes_request && context.method().is_none())
        || (caller.address.is_some() && !can_choose_address)
    {
        return None;
    }
    let (sample, address) = (case.sample(), caller.address.unwrap_or([127, 0, 0, 1].into()));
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

fn claim(claim: &Value, value: &str) -> Value {
    if claim["valueType"] == "StringArray" { json!([value]) } else { value.into() }
}

/// A caller whom the rule names, and then callers who differ from that one in one condition each.
fn callers(rule: &Value, stranger: &Caller, sample: &Sample) -> Vec<(String, Caller)> {
    let (principal, operation, jwt) = (&rule["principal"], &rule["operation"], &rule["principal"]["jwt"]);
    let ranges: Vec<_> = field::texts(principal, "clientCIDRs[]").filter_map(range).map(edges).collect();
    let header = |header: &Value| RequestPart::Header(header.text("/name").to_lowercase());
    let (methods, scopes): (Vec<&str>, Vec<&str>) =
        (field::texts(operation, "methods[]").collect(), field::texts(jwt, "scopes[]").collect());

    let mut named = Caller { provider: jwt["provider"].as_str().map(Into::into), ..stranger.clone() };
    named.address = ranges.first().and_then(|[inside, _]| inside.first().copied()).or(named.address);
    named.parts.extend(principal.items("/headers").iter().map(|it| (header(it), it.text("/values/0").into())));
    named.parts.extend(methods.first().map(|method| (RequestPart::Method, (*method).into())));
    let path = operation.get("path").filter(|path| !path_fits(path, &sample.path));
    named.parts.extend(path.and_then(named_path).map(|path| (RequestPart::Path, path)));
    jwt.items("/claims")
        .iter()
        .for_each(|it| jwt::set_claim(&mut named.claims, it.text("/name"), claim(it, it.text("/values/0"))));
    named.claims.extend((!scopes.is_empty()).then(|| ("scope".into(), scopes.join(" ").into())));

    let mut callers = vec![(
        named.address.filter(|_| !ranges.is_empty()).map(|it| format!(" from {it}")).unwrap_or_default(),
        named.clone(),
    )];
    let mut vary = |what: String, change: &dyn Fn(&mut Caller)| {
        change(&mut callers.push_mut((format!(" {what}"), named.clone())).1);
    };
    for address in ranges.iter().flatten().flatten().filter(|address| Some(**address) != named.address) {
        vary(format!("from {address}"), &|caller| caller.address = Some(*address));
    }
    for it in principal.items("/headers") {
        for (index, value) in field::texts(it, "values[]").chain([OTHER]).enumerate().skip(1) {
            let which = if value == OTHER { "another".into() } else { format!("value {} of", index + 1) };
            vary(format!("with {which} {}", it.text("/name")), &|caller| caller.parts.push((header(it), value.into())));
        }
    }
    let unlisted = METHODS.into_iter().find(|method| !methods.is_empty() && !methods.contains(method));
    for method in methods.iter().copied().skip(1).chain(unlisted) {
        vary(format!("with {method}"), &|caller| caller.parts.push((RequestPart::Method, method.into())));
    }
    for it in jwt.items("/claims") {
        for value in field::texts(it, "values[]").skip(1).chain([OTHER]) {
            vary(format!("with the claim {}={value}", it.text("/name")), &|caller| {
                jwt::set_claim(&mut caller.claims, it.text("/name"), claim(it, value))
            });
        }
    }
    for scope in &scopes {
        let rest: Vec<&str> = scopes.iter().copied().filter(|other| other != scope).chain([OTHER]).collect();
        vary(format!("without the scope {scope}"), &|caller| {
            drop(caller.claims.insert("scope".into(), rest.join(" ").into()))
        });
    }
    callers
}

pub struct Authorization;

impl Feature for Authorization {
    fn address_fields(&self) -> &'static [&'static str] {
        &["spec.authorization.rules[].principal.clientCIDRs"]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.remove_if("spec.authorization.rules[]", "removed: a sandbox has no GeoIP database", |rule| {
            field::has(rule, "principal.clientIPGeoLocations")
        });
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["rbac_access_denied"])
    }

    fn choose_caller(&self, setting: &Setting<'_>, context: &Context<'_>, caller: &mut Caller) -> bool {
        let (stranger, sample) = (stranger(setting, context), context.plain.sample());
        let named = setting
            .value
            .items("/rules")
            .iter()
            .flat_map(|rule| callers(rule, &stranger, &sample))
            .map(|(_, caller)| caller);
        let allowed =
            [stranger.clone()].into_iter().chain(named).find(|caller| allows(setting, context, caller) == Some(true));
        *caller = allowed.clone().unwrap_or(stranger);
        allowed.is_some()
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let (stranger, sample) = (stranger(setting, context), context.plain.sample());
        let case = |caller: &Caller| context.admitted(caller, None).0;
        if let Some(is_allowed) = allows(setting, context, &stranger) {
            trials.served_if(is_allowed, "a client that no rule names", case(&stranger)).on_every_match = !is_allowed;
        }
        // The rules that a merge replaced are tried too, since people expect those to hold still.
        let replaced = setting.base.map(|base| base.items("/rules")).unwrap_or_default();
        for (index, rule) in setting.value.items("/rules").iter().chain(replaced).enumerate() {
            let name = rule["name"].as_str().map_or_else(|| format!("rule {index}"), |name| format!("rule {name}"));
            for (number, (how, caller)) in callers(rule, &stranger, &sample).into_iter().enumerate() {
                match allows(setting, context, &caller) {
                    Some(is_allowed) => _ = trials.served_if(is_allowed, format!("{name}{how}"), case(&caller)),
                    None if number > 0 => {}
                    None if rule["cel"].is_string() => trials.skip(name.clone(), "gatelab does not evaluate CEL"),
                    None => {
                        trials.skip(format!("{name}{how}"), "no request that the rule names can be sent to its routes")
                    }
                }
            }
        }
    }
}
