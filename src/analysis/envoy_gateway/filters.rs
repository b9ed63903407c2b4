//! The trials of what a route's own rule sets: its filters, weights, timeouts, retries and sessions.

use regex::Regex;
use serde_json::Value;

use super::policies::header_modifiers::{header_trial, modified};
use super::policies::response_override::fixed_response;
use super::policies::scripts::lua_in_force;
use super::policies::{client_tls, cors, load_balancer, request_buffer, resilience};
use super::trial::{Context, Trials, duration};
use crate::analysis::case::{Case, Check, Sending, Want};
use crate::analysis::routing::matches::{Path, RequestPart};
use crate::model::k8s::reference::{self, Role};
use crate::model::k8s::{Object, ObjectKey, field};

/// Adds the trials of one field of a rule.
type Add = fn(&Context<'_>, &mut Trials);

/// By the rule's field that they are about.
pub const PARTS: [(&str, Add); 10] = [
    ("filters", redirect),
    ("filters", rewrite),
    ("filters", headers),
    ("filters", own_filters),
    ("filters", mirrors),
    ("filters", cors),
    ("backendRefs", backends),
    ("timeouts", resilience),
    ("sessionPersistence", session),
    ("matches", listener),
];

fn filter<'a>(context: &Context<'a>, name: &str) -> &'a Value {
    field::values(context.matched.rule, &format!("filters[].{name}")).next().unwrap_or(&Value::Null)
}

fn redirect(context: &Context<'_>, trials: &mut Trials) {
    let (redirect, request) = (filter(context, "requestRedirect"), context.case().request);
    let is_told_scheme = request.headers.iter().any(|(name, _)| name == "x-forwarded-proto" || name == "host");
    if redirect.is_null() || is_told_scheme || lua_in_force(context).contains("location") {
        return;
    }
    let scheme = redirect["scheme"].as_str().unwrap_or(request.scheme());
    let usual = if scheme == "https" { 443 } else { 80 };
    let port =
        field::port(&redirect["port"]).unwrap_or(if redirect["scheme"].is_string() { usual } else { request.port });
    let (host, path) = (redirect["hostname"].as_str().unwrap_or(&request.host), context.case().sample().path);
    let path = context.matched.modified_path(&redirect["path"], &path);
    let path = path.split('?').next().unwrap_or_default();
    // Envoy Gateway never writes out either of the usual ports.
    let ports = [(port != usual).then(|| format!(":{port}")), [80, 443].contains(&port).then(String::new)];
    trials.checks.push(Check::Status(field::port(&redirect["statusCode"]).unwrap_or(302)));
    // The ports of a stand-in Gateway are made up.
    if context.manifests.get(&context.plain.gateway).is_some() || [80, 443].contains(&request.port) {
        trials.checks.push(Check::Location(
            ports.into_iter().flatten().map(|port| format!("{scheme}://{host}{port}{path}")).collect(),
        ));
    }
}

fn rewrite(context: &Context<'_>, trials: &mut Trials) {
    let (rewrite, script) = (filter(context, "urlRewrite"), lua_in_force(context));
    let by_backend = field::has(context.matched.rule, "backendRefs[].filters[].urlRewrite");
    if !context.is_proxied() || by_backend || script.contains(":path") || script.contains(":authority") {
        return;
    }
    trials.checks.extend(rewrite["hostname"].as_str().map(|host| Check::Host(host.into())));
    let regex = context.filters.iter().find_map(|filter| filter.pointer("/spec/urlRewrite/path/replaceRegexMatch"));
    let arrives = |case: &Case| {
        let path = match regex {
            None => context.matched.modified_path(&rewrite["path"], &case.sample().path),
            Some(regex) => {
                let groups = Regex::new(r"\\(\d)")
                    .ok()?
                    .replace_all(&regex.text("/substitution").replace('$', "$$"), "$${$1}")
                    .into_owned();
                Regex::new(regex.text("/pattern")).ok()?.replace_all(&case.sample().path, groups).into_owned()
            }
        };
        // Where the result is no plain path, the backend's server has a say in how it reads.
        Some(path)
            .filter(|path| path.starts_with('/') && !path.contains(['?', '%', '#']))
            .map(|path| Check::Path(Want::Is(path)))
    };
    trials.checks.extend(arrives(&context.case()));
    if let (Path::Prefix(prefix), true) = (&context.matched.path, context.rewrites_path()) {
        let deeper = context.case().with(RequestPart::Path, &format!("{prefix}/gatelab/x"));
        if (context.reaches)(&deeper) {
            let check = arrives(&deeper);
            trials.served("rewrite of a longer path", deeper).check(check);
        }
    }
}

fn headers(context: &Context<'_>, trials: &mut Trials) {
    if context.expected.targets().is_empty() {
        return;
    }
    header_trial(
        "header filters",
        filter(context, "requestHeaderModifier"),
        filter(context, "responseHeaderModifier"),
        context,
        trials,
    );
    let references = context.matched.rule.items("/backendRefs");
    for (index, backend) in references.iter().enumerate() {
        let own = |name: &str| field::values(backend, &format!("filters[].{name}")).next().unwrap_or(&Value::Null);
        let shared =
            ["requestHeaderModifier", "responseHeaderModifier"].iter().any(|name| !filter(context, name).is_null());
        let (case, checks) = modified(
            own("requestHeaderModifier"),
            own("responseHeaderModifier"),
            context,
            if shared { 1 } else { references.len() },
        );
        let is_once = references.iter().filter(|other| other["name"] == backend["name"]).count() == 1;
        let service = (context.service_of)(&reference::resolve(context.matched.route, backend, Role::Backend));
        if let Some(service) = service.filter(|_| is_once && !checks.is_empty()) {
            trials
                .served(format!("header filters of backend {index}"), case)
                .check(checks.into_iter().map(|check| Check::Of(service.clone(), check.into())));
        }
    }
}

/// The HTTPRouteFilters that answer, or that add a credential.
fn own_filters(context: &Context<'_>, trials: &mut Trials) {
    let is_left_alone = context.traffic("responseOverride").is_null()
        && lua_in_force(context).is_empty()
        && filter(context, "responseHeaderModifier").is_null();
    for filter in context.filters.iter().filter(|_| is_left_alone) {
        trials.checks.extend(fixed_response(&filter["spec"]["directResponse"], filter, context));
        if let Some(injection) = filter["spec"].get("credentialInjection").filter(|_| context.is_proxied()) {
            trials.checks.push(Check::Received(
                injection["header"].as_str().unwrap_or("authorization").to_lowercase(),
                Want::IsNot(String::new()),
            ));
        }
    }
}

fn mirrors(context: &Context<'_>, trials: &mut Trials) {
    let mut services = Vec::new();
    for mirror in field::values(context.matched.rule, "filters[].requestMirror")
        .filter(|_| !context.expected.targets().is_empty())
    {
        let service =
            (context.service_of)(&reference::resolve(context.matched.route, &mirror["backendRef"], Role::Backend));
        if mirror["percent"].as_u64().is_some_and(|percent| percent < 100) || field::has(mirror, "fraction") {
            trials.skip("a mirror of some requests", "it copies them by chance");
        } else {
            services.extend(
                service.filter(|service| context.expected.targets().iter().all(|target| target.service != *service)),
            );
        }
    }
    if !services.is_empty() {
        let copies =
            Check::fact("copies", &Vec::from_iter(services.iter().map(|service| service.name.as_str())).join(", "));
        trials.served("mirror", context.case().sent(Sending::Mirrored(services))).check([copies]);
    }
}

fn cors(context: &Context<'_>, trials: &mut Trials) {
    cors::cors_trials(filter(context, "cors"), context, trials);
}

fn backends(context: &Context<'_>, trials: &mut Trials) {
    if context.traffic("loadBalancer").is_null() {
        load_balancer::shares(context, trials);
    }
    let protocols = |key: &ObjectKey| {
        let spec = context.manifests.get(key).map_or(&Value::Null, |backend| &backend.value["spec"]);
        field::texts(spec, "ports[].appProtocol")
            .chain(field::texts(spec, "appProtocols[]"))
            .any(|name| name.ends_with("/ws") || name.ends_with("/wss"))
    };
    let is_unbuffered = ["httpUpgrade", "requestBuffer"].iter().all(|key| context.traffic(key).is_null());
    if let Some(case) = request_buffer::websocket(context)
        .filter(|_| is_unbuffered && context.expected.targets().iter().any(|target| protocols(&target.key)))
    {
        trials.served("WebSocket", case);
    }
}

fn resilience(context: &Context<'_>, trials: &mut Trials) {
    let (timeouts, retry) = (&context.matched.rule["timeouts"], &context.matched.rule["retry"]);
    // With retries, `backendRequest` is the limit for each attempt.
    let each = duration(&timeouts["backendRequest"]).filter(|_| retry.is_null());
    if let Some(timeout) = each.or(duration(&timeouts["request"])) {
        resilience::timeout_trials(timeout, context, trials);
    }
    if retry.is_object() {
        let mut statuses: Vec<u16> = field::values(retry, "codes[]").filter_map(field::port).collect();
        statuses.extend(statuses.is_empty().then_some(503));
        resilience::retry_trials(
            retry["attempts"].as_u64().unwrap_or(2),
            &statuses,
            duration(&retry["backoff"]),
            context,
            trials,
        );
    }
}

fn session(context: &Context<'_>, trials: &mut Trials) {
    let Some(session) =
        context.matched.rule.get("sessionPersistence").filter(|_| !context.expected.targets().is_empty())
    else {
        return;
    };
    let header = match (session["type"] == "Header", session["sessionName"].as_str()) {
        (true, Some(name)) => name.to_lowercase(),
        (true, None) => return trials.skip("session", "its header has no name"),
        (false, _) => "set-cookie".into(),
    };
    trials
        .checked("session", context.case().sent(Sending::Session(header)))
        .check([Check::fact("session", "sticks to one backend")]);
}

/// What the listener itself asks of clients.
fn listener(context: &Context<'_>, trials: &mut Trials) {
    if context.plain.request.tls.is_some() && context.matched.route.kind() == "GRPCRoute" {
        // gRPC's own clients give up on a TLS server that does not choose h2.
        trials.checks.push(Check::fact("ALPN", "h2"));
    }
    let frontend = &context.listener.gateway["spec"]["tls"]["frontend"];
    let own = frontend.items("/perPort").iter().find(|it| it["port"] == context.listener.socket.1);
    let validation = &own.map_or(&frontend["default"], |it| &it["tls"])["validation"];
    let is_replaced = field::has(context.in_force.get("ClientTrafficPolicy", "tls"), "clientValidation");
    if validation.is_object() && context.listener.protocol() == "HTTPS" && !is_replaced {
        let is_strict = validation["mode"] != "AllowInsecureFallback";
        client_tls::client_certificates(is_strict, is_strict, context, trials);
    }
}
