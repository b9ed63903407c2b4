//! Envoy's settings in words, and the keys of the manifests that set them.

/// A group of Envoy's settings.
pub struct Term {
    /// A path with one of these in it belongs to the group.
    parts: &'static [&'static str],
    pub words: &'static str,
    pub keys: &'static [&'static str],
    /// Probes show it at work, so a changed answer says all that there is to say.
    pub is_tried: bool,
}

type Texts = &'static [&'static str];

const fn untried(words: &'static str, parts: Texts, keys: Texts) -> Term {
    Term { parts, words, keys, is_tried: false }
}

const fn tried(words: &'static str, parts: Texts, keys: Texts) -> Term {
    Term { parts, words, keys, is_tried: true }
}

pub const SAMPLING: &str = "the sampling of traces";

/// The first that fits is taken, so a filter comes before the settings of the cluster that it calls.
const TERMS: &[Term] = &[
    untried("the proxy's bootstrap", &["bootstrap."], &["bootstrap", "metrics", "logging"]),
    untried(SAMPLING, &["_sampling"], &["tracing"]),
    untried("tracing", &["tracing"], &["tracing"]),
    untried("the access log", &["access_log"], &["accessLog"]),
    tried("the JWT check", &["jwt_authn"], &["jwt"]),
    tried("the OIDC login", &["oauth2"], &["oidc"]),
    tried("basic authentication", &["basic_auth"], &["basicAuth"]),
    tried("the API key check", &["api_key_auth"], &["apiKeyAuth"]),
    tried("external authorization", &["ext_authz"], &["extAuth", "externalAuth"]),
    tried("the authorization rules", &["rbac"], &["authorization"]),
    tried("external processing", &["ext_proc"], &["extProc"]),
    tried("a Lua script", &["lua"], &["lua"]),
    tried("CORS", &["cors"], &["cors"]),
    tried("a rate limit", &["ratelimit", "rate_limit"], &["rateLimit"]),
    tried("fault injection", &["fault"], &["faultInjection"]),
    tried("compression", &["compressor"], &["compression", "compressor"]),
    tried("a response override", &["custom_response"], &["responseOverride"]),
    tried("session persistence", &["stateful_session"], &["sessionPersistence"]),
    tried("a mirror", &["request_mirror"], &["requestMirror"]),
    untried("TCP keep-alive", &["tcp_keepalive", "socket_options"], &["tcpKeepalive"]),
    untried("the circuit breaker", &["circuit_breakers", "max_requests_per_conn"], &["circuitBreaker", "connection"]),
    untried("health checks", &["health_check", "HealthCheck", "outlier", "panic_threshold"], &["healthCheck"]),
    untried("load balancing", &["load_balancing", "lb_policy", "lb_config", "hash_policy"], &["loadBalancer"]),
    untried("DNS", &["dns"], &["dns"]),
    untried("retries", &["retry_policy"], &["retry"]),
    untried("a buffer limit", &["buffer"], &["connection", "requestBuffer"]),
    untried("a connection limit", &["ConnectionLimit", "max_connections"], &["connection"]),
    untried("a timeout", &["timeout", "duration"], &["timeout", "timeouts", "connection"]),
    untried("HTTP/2", &["http2_protocol_options"], &["http2", "appProtocol", "useClientProtocol"]),
    untried("the PROXY protocol", &["ProxyProtocol"], &["proxyProtocol", "enableProxyProtocol"]),
    untried("TLS", &["transport_socket"], &["tls", "validation", "backendTLS"]),
    untried("the client's address", &["original_ip", "xff_", "use_remote_address"], &["clientIPDetection"]),
    tried("the backends or their weights", &["cluster.backends"], &["backendRefs"]),
    tried("header changes", &["headers_to_", "header_mutation"], &["filters", "headers"]),
    tried("a rewrite", &["rewrite"], &["filters", "urlRewrite"]),
    tried("a redirect", &["redirect"], &["filters"]),
    tried("a direct response", &["direct_response"], &["directResponse", "filters"]),
    tried("a match", &["match"], &["matches", "hostnames"]),
    tried("a listener", &["filter_chain"], &["listeners", "parentRefs"]),
    tried("the connection to a backend", &["cluster."], &[]),
    untried("HTTP handling", &["http."], &["http1", "headers", "path"]),
    untried("a listener", &["listener."], &["listeners"]),
];

pub fn of(path: &str) -> &'static Term {
    const OTHER: Term = tried("a route", &[], &[]);
    // `default` has `fault` in it.
    let path = path.replace("default", "");
    TERMS.iter().find(|term| term.parts.iter().any(|part| path.contains(part))).unwrap_or(&OTHER)
}
