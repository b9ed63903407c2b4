//! The trials of what a route's own rule sets: its filters, weights, timeouts, retries and sessions.

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::policies::header_modifiers::{header_trials, modified};
use super::policies::response_override::fixed_response;
use super::policies::scripts::lua_in_force;
use super::policies::{client_tls, cors, load_balancer, request_buffer, resilience};
use super::references;
use super::trial::{Context, Fields, Trials, duration};
use crate::analysis::case::{Case, Check, Sending, Want};
use crate::analysis::routing::matches::{Path, RequestPart};
use crate::model::backend::{CLIENT_CERTIFICATE_HEADER, Protocol};
use crate::model::k8s::reference::{self, Role};
use crate::model::k8s::view::{BackendRef, Gateway};
use crate::model::k8s::{Object, ObjectKey, field};

/// Adds the trials of one field of a rule.
type Add = fn(&Context<'_>, &mut Trials);

/// Each function that adds trials, with the key of the rule that it tests.
pub const PARTS: [(&str, Add); 13] = [
    ("filters", redirect),
    ("filters", rewrite),
    ("filters", headers),
    ("filters", extension_filters),
    ("filters", mirrors),
    ("filters", cors),
    ("backendRefs", backends),
    ("backendRefs", backend_filters),
    ("backendRefs", backend_certificate),
    ("timeouts", timeouts),
    ("retry", retries),
    ("sessionPersistence", session),
    ("matches", listener),
];

/// The header that an HTTPRouteFilter's `credentialInjection` sets, if it has one.
pub fn injected_header(filter: &Value) -> Option<&str> {
    let injection = filter["spec"].get("credentialInjection")?;
    Some(injection["header"].as_str().unwrap_or("authorization"))
}

fn redirect(context: &Context<'_>, trials: &mut Trials) {
    let redirect = context.matched.rule.filter("requestRedirect");
    let case = context.case();
    let request = &case.request;
    let overrides_origin = request.headers.iter().any(|(name, _)| name == "x-forwarded-proto" || name == "host");
    if redirect.is_null() || overrides_origin || lua_in_force(context).contains("location") {
        return;
    }
    trials.expect(
        &["[].requestRedirect.statusCode"],
        [Check::Status(field::port(&redirect["statusCode"]).unwrap_or(302))],
    );
    // The ports of a stand-in Gateway are made up.
    if context.manifests.get(&context.plain.gateway).is_some() || [80, 443].contains(&request.port) {
        trials.expect(&["[].requestRedirect"], [Check::Location(locations(redirect, &case, context))]);
    }
}

/// The URLs, without their query, that a redirect may send a request to.
fn locations(redirect: &Value, case: &Case, context: &Context<'_>) -> Vec<String> {
    let request = &case.request;
    let scheme = redirect["scheme"].as_str().unwrap_or(request.scheme());
    let host = redirect["hostname"].as_str().unwrap_or(&request.host);
    let scheme_port = if scheme == "https" { 443 } else { 80 };
    let default_port = if redirect["scheme"].is_string() { scheme_port } else { request.port };
    let port = field::port(&redirect["port"]).unwrap_or(default_port);
    let path = context.matched.modified_path(&redirect["path"], &case.sample().path);
    let path = path.split('?').next().unwrap_or_default();

    let mut locations = Vec::new();
    if port != scheme_port {
        locations.push(format!("{scheme}://{host}:{port}{path}"));
    }
    // Envoy Gateway leaves out both of these ports, whatever the scheme is.
    if [80, 443].contains(&port) {
        locations.push(format!("{scheme}://{host}{path}"));
    }
    locations
}

fn rewrite(context: &Context<'_>, trials: &mut Trials) {
    let rule = context.matched.rule;
    let lua = lua_in_force(context);
    if !context.is_proxied()
        || rule.has_backend_filter("urlRewrite")
        || lua.contains(":path")
        || lua.contains(":authority")
    {
        return;
    }
    if let Some(host) = rule.filter("urlRewrite")["hostname"].as_str() {
        trials.expect(&["[].urlRewrite.hostname"], [Check::Host(host.into())]);
    }
    trials.expect(&["[].urlRewrite.path"], path_check(&context.case(), context));
    if context.filters.iter().any(|filter| field::has(filter, "spec.urlRewrite.path")) && !trials.checks.is_empty() {
        trials.shows.push("[].extensionRef");
    }
    if let Path::Prefix(prefix) = &context.matched.path
        && context.rewrites_path()
    {
        let longer = context.case().with(RequestPart::Path, &format!("{prefix}/gatelab/x"));
        if (context.reaches)(&longer) {
            let check = path_check(&longer, context);
            trials.served("rewrite of a longer path", longer).check(check);
        }
    }
}

/// The check on the path that the backend receives, if that can be predicted.
fn path_check(case: &Case, context: &Context<'_>) -> Option<Check> {
    let sent = case.sample().path;
    let by_regex = context.filters.iter().find_map(|filter| filter.pointer("/spec/urlRewrite/path/replaceRegexMatch"));
    let received = match by_regex {
        Some(rewrite) => replace_regex_match(rewrite, &sent)?,
        None => context.matched.modified_path(&context.matched.rule.filter("urlRewrite")["path"], &sent),
    };
    // If the result is not a plain path, the backend's server decides how to read it.
    let is_plain = received.starts_with('/') && !received.contains(['?', '%', '#']);
    is_plain.then_some(Check::Path(Want::Is(received)))
}

fn replace_regex_match(rewrite: &Value, path: &str) -> Option<String> {
    // Envoy writes a group as `\1`, and the regex crate as `${1}`.
    let escaped = rewrite.text("/substitution").replace('$', "$$");
    let substitution = Regex::new(r"\\(\d)").ok()?.replace_all(&escaped, "$${$1}").into_owned();
    Some(Regex::new(rewrite.text("/pattern")).ok()?.replace_all(path, substitution).into_owned())
}

const MODIFIERS: [&str; 2] = ["requestHeaderModifier", "responseHeaderModifier"];

fn headers(context: &Context<'_>, trials: &mut Trials) {
    let modifiers = MODIFIERS.map(|key| context.matched.rule.filter(key));
    if context.has_backends() {
        header_trials(
            "header filters",
            modifiers,
            &["[].requestHeaderModifier", "[].responseHeaderModifier"],
            context,
            trials,
        );
    } else if !modifiers[1].is_null() {
        let (_, checks) = modified([&Value::Null, modifiers[1]], context, 0);
        trials.checked("header filters", context.case()).check(checks).shows(&["[].responseHeaderModifier"]);
    }
}

fn backend_filters(context: &Context<'_>, trials: &mut Trials) {
    let rule = context.matched.rule;
    // Each backend may modify the same header, since a request goes to only one of them.
    let most_mentions = if MODIFIERS.iter().any(|key| rule.has_filter(key)) { 1 } else { rule.backends().count() };
    for (index, backend) in rule.backends().enumerate().filter(|(_, backend)| field::has(backend.value, "filters")) {
        let is_named_once = rule.backends().filter(|other| other.value["name"] == backend.value["name"]).count() == 1;
        let Some(service) =
            (context.service_of)(&backend.key()).filter(|service| is_named_once && context.routes_to(service))
        else {
            continue;
        };
        let (case, mut checks) = modified(MODIFIERS.map(|key| backend.filter(key)), context, most_mentions);
        let mut shown = vec!["[].filters[].requestHeaderModifier", "[].filters[].responseHeaderModifier"];
        let rewrite = backend.filter("urlRewrite");
        if let Some(host) = rewrite["hostname"].as_str() {
            checks.push(Check::Host(host.into()));
            shown.push("[].filters[].urlRewrite.hostname");
        }
        if let Some(modifier) = rewrite.get("path") {
            checks.push(Check::Path(Want::Is(context.matched.modified_path(modifier, &case.sample().path))));
            shown.push("[].filters[].urlRewrite.path");
        }
        let extension = reference::resolve(rule.route, backend.filter("extensionRef"), Role::Filter);
        if let Some(header) = context.router.topology.get(&extension).and_then(injected_header) {
            checks.push(Check::Received(header.to_lowercase(), Want::PRESENT));
            shown.push("[].filters[].extensionRef");
        }
        if !checks.is_empty() {
            let checks = checks.into_iter().map(|check| Check::Of(service.clone(), check.into()));
            trials.served(format!("filters of backend {index}"), case).check(checks).shows.extend(shown);
        }
    }
}

/// Where a Gateway, its EnvoyProxy or a Backend names a client certificate, Envoy has to show one to TLS backends.
fn backend_certificate(context: &Context<'_>, trials: &mut Trials) {
    let topology = &context.router.topology;
    let gateway = context.listener.gateway;
    let names_one = |object: &Value| references(object).iter().any(|it| it.role == Role::ClientCertificate);
    for target in context.expected.targets().iter().filter(|target| target.protocol == Some(Protocol::Https)) {
        let mut holders = [Some(gateway), topology.proxy(gateway), topology.get(&target.key)].into_iter().flatten();
        if context.stubs && holders.any(names_one) {
            let is_shown = Check::Received(CLIENT_CERTIFICATE_HEADER.into(), Want::PRESENT);
            trials.checks.push(Check::Of(target.service.clone(), is_shown.into()));
        }
    }
}

/// The HTTPRouteFilters that answer directly, or that inject a credential.
fn extension_filters(context: &Context<'_>, trials: &mut Trials) {
    let may_be_changed = !context.traffic("responseOverride").is_null()
        || !lua_in_force(context).is_empty()
        || context.matched.rule.has_filter("responseHeaderModifier");
    if may_be_changed {
        return;
    }
    for filter in context.filters {
        trials.expect(&["[].extensionRef"], fixed_response(&filter["spec"]["directResponse"], filter, context));
        if field::has(filter, "spec.directResponse") || field::has(filter, "spec.matches") {
            trials.shows.push("[].extensionRef");
        }
        if let Some(header) = injected_header(filter)
            && context.is_proxied()
        {
            trials.expect(&["[].extensionRef"], [Check::Received(header.to_lowercase(), Want::PRESENT)]);
        }
    }
}

fn mirrors(context: &Context<'_>, trials: &mut Trials) {
    if !context.has_backends() {
        return;
    }
    let mut services = Vec::new();
    for mirror in context.matched.rule.filters("requestMirror") {
        let backend = BackendRef { route: context.matched.route, value: &mirror["backendRef"] };
        if mirror["percent"].as_u64().is_some_and(|percent| percent < 100) || field::has(mirror, "fraction") {
            trials.skip("a mirror of some requests", "it copies them by chance");
        } else if let Some(service) = (context.service_of)(&backend.key())
            && !context.routes_to(&service)
        {
            services.push(service);
        }
    }
    if !services.is_empty() {
        let copies = Check::fact("copies", &services.iter().map(|service| &service.name).join(", "));
        trials
            .served("mirror", context.case().sent(Sending::Mirrored(services)))
            .check([copies])
            .shows(&["[].requestMirror"]);
    }
}

fn cors(context: &Context<'_>, trials: &mut Trials) {
    let shown: [Fields; 2] = [
        &["[].cors.allowOrigins", "[].cors.allowCredentials", "[].cors.exposeHeaders"],
        &["[].cors.allowMethods", "[].cors.allowHeaders", "[].cors.maxAge"],
    ];
    cors::cors_trials(context.matched.rule.filter("cors"), shown, context, trials);
}

fn backends(context: &Context<'_>, trials: &mut Trials) {
    // A policy with one of these settings makes the same trials itself.
    if context.traffic("loadBalancer").is_null() {
        load_balancer::shares(context, trials);
    }
    if context.traffic("httpUpgrade").is_null()
        && context.traffic("requestBuffer").is_null()
        && context.expected.targets().iter().any(|target| declares_websocket(&target.key, context))
        && let Some(case) = request_buffer::websocket(context)
    {
        trials.served("WebSocket", case);
    }
}

/// Whether a Service or a Backend names WebSocket as an application protocol.
fn declares_websocket(backend: &ObjectKey, context: &Context<'_>) -> bool {
    let Some(backend) = context.manifests.get(backend) else { return false };
    let spec = &backend.value["spec"];
    let mut protocols = field::texts(spec, "ports[].appProtocol").chain(field::texts(spec, "appProtocols[]"));
    protocols.any(|name| name.ends_with("/ws") || name.ends_with("/wss"))
}

fn timeouts(context: &Context<'_>, trials: &mut Trials) {
    let rule = context.matched.rule.value;
    let [whole, each] = ["request", "backendRequest"].map(|key| duration(&rule["timeouts"][key]));
    let retry = match (&rule["retry"], context.traffic("retry")) {
        (Value::Null, Value::Null) => None,
        (Value::Null, of_policy) => Some(&of_policy["numRetries"]),
        (own, _) => Some(&own["attempts"]),
    };
    match (each, retry) {
        // With retries, `backendRequest` limits each attempt and not the whole request.
        (Some(each), Some(retries)) => {
            let retries = retries.as_u64().unwrap_or(resilience::DEFAULT_RETRIES);
            resilience::attempt_timeout_trials(each, retries, &["backendRequest"], context, trials);
        }
        (Some(each), None) => resilience::timeout_trials(each, Some(504), &["backendRequest"], context, trials),
        (None, _) => {}
    }
    if let Some(whole) = whole {
        resilience::timeout_trials(whole, Some(504), &["request"], context, trials);
    }
}

fn retries(context: &Context<'_>, trials: &mut Trials) {
    let Some(retry) = context.matched.rule.value.get("retry").filter(|retry| retry.is_object()) else { return };
    let mut statuses: Vec<u16> = field::values(retry, "codes[]").filter_map(field::port).collect();
    if statuses.is_empty() {
        statuses.push(503);
    }
    let retries = retry["attempts"].as_u64().unwrap_or(resilience::DEFAULT_RETRIES);
    resilience::retry_trials(retries, &statuses, duration(&retry["backoff"]), &["attempts", "codes"], context, trials);
}

fn session(context: &Context<'_>, trials: &mut Trials) {
    let Some(session) = context.matched.rule.value.get("sessionPersistence") else { return };
    if !context.has_backends() {
        return;
    }
    let Some(header) = session_header(session) else { return trials.skip("session", "its header has no name") };
    trials
        .checked("session", context.case().sent(Sending::Session(header)))
        .check([Check::fact("session", "sticks to one backend")])
        .shows(&["sessionName"]);
}

/// The response header that carries a rule's `sessionPersistence`, or `None` if the rule leaves its name to the
/// controller.
pub fn session_header(session: &Value) -> Option<String> {
    if session["type"] == "Header" {
        session["sessionName"].as_str().map(str::to_lowercase)
    } else {
        Some("set-cookie".into())
    }
}

/// What the listener itself asks of clients.
fn listener(context: &Context<'_>, trials: &mut Trials) {
    if context.plain.request.tls.is_some() && context.matched.route.kind() == "GRPCRoute" {
        // gRPC's own clients give up on a TLS server that does not choose h2.
        trials.checks.push(Check::fact("ALPN", "h2"));
    }
    let validation = Gateway(context.listener.gateway).client_validation(context.listener.port());
    let is_replaced = field::has(context.client_traffic("tls"), "clientValidation");
    if validation.is_object() && context.listener.protocol() == "HTTPS" && !is_replaced {
        let is_strict = validation["mode"] != "AllowInsecureFallback";
        client_tls::client_certificates(is_strict, is_strict, context, trials);
    }
}
