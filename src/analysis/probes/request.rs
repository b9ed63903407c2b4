//! Turns a match's sample into a request.

use serde_json::Value;

use crate::analysis::case::{Expected, add};
use crate::analysis::envoy_gateway::policies::cors::cors_origin;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::topology::Listener;
use crate::model::backend::Protocol;
use crate::model::k8s::field;
use crate::model::message::{Exchange, Request, Tls};

pub fn new(route_kind: &str, listener: &Listener<'_>, host: &str, sample: &Sample, expected: &Expected) -> Request {
    let http = |method: &str| Exchange::Http { method: method.into(), path: sample.path.clone(), body: String::new() };
    let has_http_backend =
        expected.targets().iter().any(|target| matches!(target.protocol, Some(Protocol::Http | Protocol::Https)));
    let exchange = match route_kind {
        "HTTPRoute" => http(sample.get(&RequestPart::Method).unwrap_or("GET")),
        "GRPCRoute" => Exchange::Grpc { method: sample.path.trim_start_matches('/').into() },
        "UDPRoute" => Exchange::Udp,
        // A port that an HTTPRoute uses as well has a stand-in that speaks HTTP.
        _ if has_http_backend => http("GET"),
        _ if listener.protocol() == "TLS" => Exchange::Tls,
        _ => Exchange::Tcp,
    };
    let mut request = Request::new(exchange, host, listener.port());
    request.tls = matches!(listener.protocol(), "HTTPS" | "TLS").then(Tls::default);
    for (part, value) in sample.values.iter().filter(|(part, _)| *part != RequestPart::Method) {
        add(&mut request, part, value);
    }
    request
}

/// CORS sets its headers only for a request that comes from an allowed origin.
pub fn add_origin(request: &mut Request, rule: &Value, cors: &Value) {
    let by_policy = field::texts(cors, "allowOrigins[]");
    let origin = field::texts(rule, "filters[].cors.allowOrigins[]").chain(by_policy).next();
    if let Some(origin) = origin
        && request.headers.iter().all(|(name, _)| name != "origin")
    {
        request.headers.push(("origin".into(), cors_origin(origin)));
    }
}
