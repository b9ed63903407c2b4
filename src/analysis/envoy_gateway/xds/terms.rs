//! Finds the term for one of Envoy's settings. A policy's terms are defined in its file, and only ordered here.

use crate::analysis::envoy_gateway::policies::{
    api_key, authorization, basic_auth, circuit_breaker, client_address, client_tls, client_traffic, compression, cors,
    ext_auth, ext_proc, fault_injection, health_check, jwt, load_balancer, oidc, rate_limit, request_buffer,
    resilience, response_override, scripts,
};
use crate::analysis::envoy_gateway::term::Term;

pub const SAMPLING: &str = "the sampling of traces";

/// The first that fits is taken, so a filter comes before the settings of the cluster that it calls.
const TERMS: &[Term] = &[
    Term::untried("the proxy's bootstrap", &["bootstrap."], &["bootstrap", "metrics", "logging"]),
    Term::untried(SAMPLING, &["_sampling"], &["tracing"]),
    Term::untried("tracing", &["tracing"], &["tracing"]),
    Term::untried("the access log", &["access_log"], &["accessLog"]),
    jwt::TERM,
    oidc::TERM,
    basic_auth::TERM,
    api_key::TERM,
    ext_auth::TERM,
    authorization::TERM,
    ext_proc::TERM,
    scripts::LUA_TERM,
    cors::TERM,
    rate_limit::TERM,
    fault_injection::TERM,
    compression::TERM,
    response_override::TERM,
    Term::tried("session persistence", &["stateful_session"], &["sessionPersistence"]),
    Term::tried("a mirror", &["request_mirror"], &["requestMirror"]),
    Term::untried("TCP keep-alive", &["tcp_keepalive", "socket_options"], &["tcpKeepalive"]),
    circuit_breaker::TERM,
    health_check::TERM,
    load_balancer::TERM,
    Term::untried("DNS", &["dns"], &["dns"]),
    resilience::RETRY_TERM,
    request_buffer::TERM,
    client_traffic::CONNECTION_TERM,
    resilience::TIMEOUT_TERM,
    Term::untried("HTTP/2", &["http2_protocol_options"], &["http2", "appProtocol", "useClientProtocol"]),
    client_address::PROXY_PROTOCOL_TERM,
    client_tls::TERM,
    client_address::DETECTION_TERM,
    Term::tried("the backends or their weights", &["cluster.backends"], &["backendRefs"]),
    Term::tried("header changes", &["headers_to_", "header_mutation"], &["filters", "headers"]),
    Term::tried("a rewrite", &["rewrite"], &["filters", "urlRewrite"]),
    Term::tried("a redirect", &["redirect"], &["filters"]),
    Term::tried("a direct response", &["direct_response"], &["directResponse", "filters"]),
    Term::tried("a match", &["match"], &["matches", "hostnames"]),
    Term::tried("a listener", &["filter_chain"], &["listeners", "parentRefs"]),
    Term::tried("the connection to a backend", &["cluster."], &[]),
    client_traffic::HTTP_TERM,
    Term::untried("a listener", &["listener."], &["listeners"]),
];

pub fn of(path: &str) -> &'static Term {
    const OTHER: Term = Term::tried("a route", &[], &[]);
    // `default` has `fault` in it.
    let path = path.replace("default", "");
    TERMS.iter().find(|term| term.parts.iter().any(|part| path.contains(part))).unwrap_or(&OTHER)
}
