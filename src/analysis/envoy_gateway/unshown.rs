//! Why no request shows a field at work, for the fields that gatelab has no trial of.

/// Each reason, after parts of the paths that it is for. The first that fits is taken.
const REASONS: &[(&[&str], &str)] = &[
    (&["backendSettings"], "gatelab does not disturb the connections to the servers that a policy calls"),
    (&["telemetry"], "gatelab collects no metrics and no traces"),
    (&["metadata", "Metadata", "attributes"], "the stand-ins neither read nor write Envoy's metadata"),
    (&["cacheDuration", "RefetchDuration", "TTL", "refreshToken"], "it shows only once a key set or a token has aged"),
    (
        &["active.interval", "active.timeout", "initialJitter", "healthyThreshold", "passive.interval", "EjectionTime"],
        "it decides how soon a replica is taken out or put back, which takes too long to wait for",
    ),
    (&["healthCheck.active.tcp"], "every stand-in takes a connection, so none can fail a TCP health check"),
    (&["backOff", "backoff"], "Envoy picks each wait by chance"),
    (&["preferLocal"], "the sandbox's proxy is in no zone"),
    (&["backendUtilization"], "the stand-ins report no load"),
    (&["slowStart"], "no replica starts while gatelab sends requests"),
    (&["endpointOverride"], "a request would have to name a replica's address"),
    (&["retryBudget", "maxParallelRetries"], "it would take many retries at once"),
    (&["circuitBreaker", "connectionLimit"], "gatelab fills only the lowest limit, and only one of up to 64"),
    (&["loadBalancer", "healthCheck"], "it takes a rule with one Service, and no limit that would spoil a sample"),
    (&["spec.dns"], "the stand-ins' addresses never change"),
    (&["http3"], "gatelab's client does not speak QUIC"),
    (&["ciphers", "ecdhCurves", "signatureAlgorithms"], "gatelab's client cannot choose which ones it offers"),
    (&["http1", "http2"], "gatelab's client and stand-ins do not see this detail of the protocol"),
    (&["tcpKeepalive", "idleTimeout", "IdleTimeout", "ConnectionDuration"], "gatelab leaves no connection idle"),
    (&["connectTimeout"], "the stand-ins take every connection at once"),
    (&["ufferLimit", "bandwidthLimit"], "gatelab does not measure how fast bodies flow"),
    (&["disableRateLimitHeaders"], "no rate limit was used up on its listeners"),
    (&["fingerprints"], "no header filter passes a fingerprint on"),
    (&["clientIPDetection"], "no request with an address of its own reached a backend"),
    (&["spec.validation"], "its target gave no answer over TLS"),
    (&["spec.rateLimit"], "each of its routes has a policy of its own, whose limits were tried"),
    (&["recomputeRoute"], "no rule was reached by a header that the policy sets"),
    (&["responseOverride[].redirect"], "gatelab does not follow where Envoy takes the request next"),
];

/// `pattern` is the field's whole path without indexes.
pub fn reason(pattern: &str) -> Option<&'static str> {
    REASONS.iter().find(|(parts, _)| parts.iter().any(|part| pattern.contains(part))).map(|(_, reason)| *reason)
}
