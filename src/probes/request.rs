//! Turns a sample into a request, with what the route's policies need to see in it.

use base64::Engine;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::Due;
use crate::backend::Protocol;
use crate::k8s::field;
use crate::k8s::reference::{self, Role};
use crate::message::{Exchange, Request, Tls};
use crate::prepare;
use crate::routing::matches::{RequestPart, Sample};
use crate::routing::topology::Listener;

pub fn new(route_kind: &str, listener: &Listener<'_>, host: &str, sample: &Sample, due: &Due) -> Request {
    let http = |method: &str| Exchange::Http { method: method.into(), path: sample.path.clone(), body: String::new() };
    let exchange = match route_kind {
        "HTTPRoute" => http(sample.get(&RequestPart::Method).unwrap_or("GET")),
        "GRPCRoute" => Exchange::Grpc { method: sample.path.trim_start_matches('/').into() },
        // A port that an HTTPRoute uses as well has a stand-in that speaks HTTP.
        _ if due.targets().iter().any(|target| matches!(target.protocol, Some(Protocol::Http | Protocol::Https))) => {
            http("GET")
        }
        _ if listener.protocol() == "TLS" => Exchange::Tls,
        _ => Exchange::Tcp,
    };
    let mut request = Request::new(exchange, host, listener.socket.1);
    request.tls = matches!(listener.protocol(), "HTTPS" | "TLS").then(Tls::default);
    for (place, value) in &sample.values {
        add(&mut request, place, value);
    }
    request
}

fn add(request: &mut Request, place: &RequestPart, value: &str) {
    match (place, &mut request.exchange) {
        (RequestPart::Header(name), _) => request.headers.push((name.clone(), value.into())),
        (RequestPart::Cookie(name), _) => match request.headers.iter_mut().find(|(header, _)| header == "cookie") {
            Some((_, cookies)) => *cookies += &format!("; {name}={value}"),
            None => request.headers.push(("cookie".into(), format!("{name}={value}"))),
        },
        (RequestPart::Query(name), Exchange::Http { path, .. }) => {
            // Envoy compares a parameter as it was sent, so only what cannot be sent is encoded.
            const UNSENDABLE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'&').add(b'<').add(b'>');
            let [name, value] = [name, value].map(|text| utf8_percent_encode(text, UNSENDABLE));
            *path += &format!("{}{name}={value}", if path.contains('?') { '&' } else { '?' });
        }
        _ => {}
    }
}

/// CORS sets its headers only for a request that comes from an allowed origin.
pub fn add_origin(request: &mut Request, rule: &Value, policies: &[&Value]) {
    let by_policy = policies.iter().flat_map(|policy| field::texts(policy, "spec.cors.allowOrigins[]"));
    let origin = field::texts(rule, "filters[].cors.allowOrigins[]").chain(by_policy).next();
    if let Some(origin) = origin.filter(|_| request.headers.iter().all(|(name, _)| name != "origin")) {
        let origin =
            if origin.contains("://") { origin.replace('*', "gatelab") } else { "https://gatelab.test".into() };
        request.headers.push(("origin".into(), origin));
    }
}

/// The same request with the credentials that the policy's stand-in Secrets accept, if it has any.
pub fn signed_in(plain: &Request, policy: &Value) -> Option<Request> {
    let mut request = plain.clone();
    if field::has(policy, "spec.basicAuth") {
        let pair = base64::prelude::BASE64_STANDARD.encode(format!("{}:{}", prepare::USER, prepare::PASSWORD));
        request.headers.push(("authorization".into(), format!("Basic {pair}")));
    }
    if let Some(secret) = reference::with_role(policy, Role::ApiKeys).next() {
        let from = &policy["spec"]["apiKeyAuth"]["extractFrom"][0];
        let place = match ["headers", "params", "cookies"].map(|place| from[place][0].as_str()) {
            [Some(header), ..] => RequestPart::Header(header.to_lowercase()),
            [_, Some(parameter), _] => RequestPart::Query(parameter.into()),
            [_, _, cookie] => RequestPart::Cookie(cookie?.into()),
        };
        add(&mut request, &place, &prepare::api_key(&secret.to));
    }
    (request.headers != plain.headers || request.exchange != plain.exchange).then_some(request)
}
