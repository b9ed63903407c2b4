//! The edits. Some take a feature out, and some make it too generous, which the negative checks must notice.

#[rustfmt::skip]
pub const MUTATIONS: &[super::Mutation] = &[
    ("tls-passthrough/own-certificate", r#"TLSRoute/vault/spec/hostnames=["other.test"]"#, 3, "answer"),
    ("tls-passthrough/sni", r#"TLSRoute/ledger/spec/rules/0/backendRefs/0/name="vault""#, 3, "certificateFrom"),
    ("tls-passthrough/unknown-name", r#"TLSRoute/vault/spec/hostnames=["*.test"]"#, 3, "refused"),

    ("cors/preflight", "HTTPRoute/api/spec/rules/0/filters", 2, "headers.Access-Control-Allow-Origin"),
    ("cors/simple-request", "HTTPRoute/api/spec/rules/0/filters/0/cors/exposeHeaders", 2, "headers.Access-Control-Expose"),
    ("cors/disallowed-origin", r#"HTTPRoute/api/spec/rules/0/filters/0/cors/allowOrigins=["*"]"#, 3, "headers"),
    ("cors/wildcard-credentials", "HTTPRoute/api/spec/rules/0/filters/0/cors/allowCredentials", 2, "headers.Access-Control-Allow-Cred"),

    ("grpc/methods", "GRPCRoute/echo/spec/rules/1", 3, "backend"),
    ("grpc/headers", "GRPCRoute/echo/spec/rules/1", 2, "backend"),
    ("grpc/unmatched", "GRPCRoute/echo/spec/rules/0/matches", 3, "code"),
    ("grpc/over-tls", r#"Gateway/edge/spec/listeners/0={"name": "plain", "protocol": "HTTP", "port": 443}"#, 2, "answer"),

    ("cross-namespace/backend-grant", r#"ReferenceGrant/cart/spec/to/0/name="other""#, 5, "status"),
    ("cross-namespace/certificate-grant", r#"ReferenceGrant/shared-cert/spec/from/0/kind="HTTPRoute""#, 4, "answer"),
    ("cross-namespace/allowed-routes", "Gateway/edge/spec/listeners/0/allowedRoutes", 2, "status"),
    ("cross-namespace/allowed-routes", r#"Gateway/edge/spec/listeners/0/allowedRoutes/namespaces={"from": "All"}"#, 3, "status"),

    ("matching/path-exact", "HTTPRoute/web/spec/rules/0/matches/0/path/type", 3, "status"),
    ("matching/path-prefix", "HTTPRoute/web/spec/rules/0/matches", 4, "status"),
    ("matching/path-regex", "HTTPRoute/web/spec/rules/0/matches", 3, "status"),
    ("matching/header", "HTTPRoute/web/spec/rules/0/matches/0/headers/1", 3, "status"),
    ("matching/method", "HTTPRoute/web/spec/rules/0/matches", 4, "status"),
    ("matching/query", "HTTPRoute/web/spec/rules/0/matches", 3, "status"),
    ("matching/hostname", "HTTPRoute/admin/spec/hostnames", 2, "backend"),
    ("matching/precedence", "HTTPRoute/web/spec/rules/2", 3, "backend"),

    ("filters/request-headers", "HTTPRoute/web/spec/rules/0/filters/0/requestHeaderModifier/remove", 2, "received.headers.X-Remove"),
    ("filters/response-headers", "HTTPRoute/web/spec/rules/0/filters/0/responseHeaderModifier/add", 2, "headers.X-Add"),
    ("filters/redirect-https", "HTTPRoute/upgrade/spec/rules/0/filters/0/requestRedirect/scheme", 2, "headers.Location"),
    ("filters/redirect-port", "HTTPRoute/moved/spec/rules/0/filters/0/requestRedirect/port", 2, "headers.Location"),
    ("filters/redirect-path", "HTTPRoute/moved/spec/rules/1/filters/0/requestRedirect/path", 3, "headers.Location"),
    ("filters/redirect-code", "HTTPRoute/moved/spec/rules/1/filters/0/requestRedirect/statusCode", 3, "status"),
    ("filters/rewrite-path", "HTTPRoute/web/spec/rules/0/filters", 2, "received.path"),
    ("filters/rewrite-host", "HTTPRoute/web/spec/rules/0/filters", 2, "received.host"),
    ("filters/mirror", "HTTPRoute/web/spec/rules/0/filters/1", 2, "mirroredTo"),
    ("filters/mirror", "HTTPRoute/web/spec/rules/0/matches", 3, "notMirroredTo"),

    ("splitting/weights", "HTTPRoute/web/spec/rules/0/backendRefs/1/weight=70", 2, "split.green"),
    ("splitting/canary", "HTTPRoute/web/spec/rules/0", 3, "split.canary"),
    ("splitting/grpc", "GRPCRoute/echo/spec/rules/0/backendRefs/0/weight", 2, "split.stable"),

    ("resilience/request-timeout", "HTTPRoute/web/spec/rules/0/timeouts", 2, "took"),
    ("resilience/backend-timeout", "HTTPRoute/web/spec/rules/0/timeouts", 3, "status"),
    ("resilience/retry-codes", "HTTPRoute/web/spec/rules/0/retry", 2, "attempts"),
    ("resilience/retry-limit", "HTTPRoute/web/spec/rules/0/retry/attempts=5", 3, "attempts"),

    ("persistence/cookie", "HTTPRoute/web/spec/rules/0/sessionPersistence", 2, "session"),
    ("persistence/cookie-lifetime", "HTTPRoute/web/spec/rules/0/sessionPersistence/cookieConfig", 2, "headers.Set-Cookie"),
    ("persistence/header", "HTTPRoute/web/spec/rules/0/sessionPersistence", 2, "session"),

    ("tls/termination", r#"Gateway/edge/spec/listeners/0={"name": "plain", "protocol": "HTTP", "port": 443}"#, 2, "answer"),
    ("tls/sni", r#"Gateway/edge/spec/listeners/1/tls/certificateRefs/0/name="shop-cert""#, 3, "certificateFrom"),
    ("tls/client-certificates", "Gateway/edge/spec/tls", 3, "refused"),
    ("tls/client-policy", "ClientTrafficPolicy/staff-only/spec/tls", 4, "refused"),

    ("backend-tls/hostname", r#"BackendTLSPolicy/right/spec/targetRefs/0/name="other""#, 2, "status"),
    ("backend-tls/hostname", r#"BackendTLSPolicy/wrong/spec/validation/hostname="inner.test""#, 3, "status"),
    ("backend-tls/hostname-san", "BackendTLSPolicy/wrong/spec/validation/subjectAltNames", 3, "status"),
    ("backend-tls/uri-san", "BackendTLSPolicy/wrong/spec/validation/subjectAltNames", 3, "status"),
    ("backend-tls/authority", r#"BackendTLSPolicy/wrong/spec/validation/caCertificateRefs/0/name="private-ca""#, 3, "status"),
    ("backend-tls/missing-authority", r#"BackendTLSPolicy/right/spec/validation/caCertificateRefs/0/name="gatelab-ca""#, 2, "status"),

    ("listeners/listener-set", "Gateway/edge/spec/allowedListeners", 2, "Accepted"),
    ("listeners/listener-set-namespaces", r#"Gateway/edge/spec/allowedListeners/namespaces={"from": "All"}"#, 3, "Accepted"),
    ("listeners/tenants", r#"Gateway/edge/spec/listeners/0/allowedRoutes/namespaces={"from": "All"}"#, 3, "backend"),
    ("listeners/tcp", r#"TCPRoute/cache/spec/parentRefs/0/sectionName="spare""#, 3, "answer"),
    ("listeners/udp", "UDPRoute/names/spec/rules/0/backendRefs/0/port=54", 2, "answer"),
    ("matching/websocket", "HTTPRoute/chat/spec/rules/0/matches", 3, "status"),

    ("security/jwt", "SecurityPolicy/web/spec/jwt/providers/0/audiences", 7, "status"),
    ("security/claims", r#"SecurityPolicy/web/spec/authorization/defaultAction="Allow""#, 3, "status"),
    ("security/oidc", r#"SecurityPolicy/web/spec/oidc/provider/tokenEndpoint="http://id.test/other""#, 3, "login"),
    ("security/basic-auth", r#"SecurityPolicy/web/spec/targetRefs/0/name="other""#, 3, "status"),
    ("security/ext-auth-http", "SecurityPolicy/web/spec/extAuth/failOpen=true", 8, "status"),
    ("security/ext-auth-grpc", "SecurityPolicy/web/spec/extAuth/failOpen", 6, "status"),

    ("rate-limit/local", "BackendTrafficPolicy/web/spec/rateLimit/local/rules/0/limit/requests=4", 3, "status"),
    ("rate-limit/global", "BackendTrafficPolicy/web/spec/rateLimit/global/rules/0/clientSelectors", 4, "status"),

    ("traffic-policy/retry", "BackendTrafficPolicy/edge/spec/retry/numRetries=3", 3, "status"),
    ("traffic-policy/compression", "BackendTrafficPolicy/web/spec/compression", 2, "headers.Content-Encoding"),
    ("traffic-policy/response-override", "BackendTrafficPolicy/web/spec/responseOverride/0/match/statusCodes/0/value=500", 2, "body"),
    ("traffic-policy/proxy-protocol", r#"BackendTrafficPolicy/web/spec/proxyProtocol/version="V1""#, 2, "received.headers"),

    ("client-policy/tls", "ClientTrafficPolicy/edge/spec/tls/minVersion", 3, "refused"),
    ("client-policy/client-address", r#"SecurityPolicy/web/spec/authorization/rules/0/principal/clientCIDRs=["192.0.2.0/24"]"#, 3, "status"),
    ("client-policy/paths", "ClientTrafficPolicy/edge/spec/path/disableMergeSlashes", 2, "received.path"),

    ("extensions/ext-proc", "EnvoyExtensionPolicy/web/spec/extProc/0/processingMode/response", 2, "headers.X-Gatelab"),
    ("extensions/ext-proc-refusal", "EnvoyExtensionPolicy/web/spec/extProc/0/failOpen=true", 4, "status"),

    ("resources/gateway-class", r#"GatewayClass/${ns}/spec/description="set""#, 2, "spec.description"),
    ("resources/gateway", "Gateway/edge/spec/listeners/1", 2, "spec.listeners"),
    ("resources/http-route", "HTTPRoute/web/spec/hostnames", 2, "spec.hostnames"),
    ("resources/grpc-route", "GRPCRoute/orders/spec/rules/0/matches", 2, "spec.rules[0].matches"),
    ("resources/tls-route", "TLSRoute/vault/spec/rules/0/backendRefs/0/weight=2", 2, "spec.rules[0].backendRefs[0].weight"),
    ("resources/reference-grant", r#"ReferenceGrant/routes/spec/to/0/name="one""#, 2, "spec.to[0].name"),
    ("resources/backend-tls-policy", r#"BackendTLSPolicy/vault/spec/validation/hostname="a.test""#, 2, "spec.validation.hostname"),
    ("resources/listener-set", "ListenerSet/extra/spec/listeners/0/port=81", 2, "spec.listeners[0].port"),
    ("resources/every-filter", "HTTPRoute/filtered/spec/rules/0/filters/4", 2, "spec.rules[0].filters"),
    ("resources/complex-grpc", "GRPCRoute/shop/spec/rules/0/backendRefs/1/filters", 2, "spec.rules[0].backendRefs[1].filters"),
    ("resources/https-redirect", "HTTPRoute/upgrade/spec/rules/0/filters", 2, "spec.rules[0].filters"),
    ("resources/canary", "HTTPRoute/web/spec/rules/1/backendRefs/1/weight", 2, "spec.rules[1].backendRefs[1].weight"),
    ("resources/microservices", "HTTPRoute/orders/spec/rules/0/matches/0/method", 3, "spec.rules[0].matches[0].method"),
    ("resources/grpc-routing", "GRPCRoute/payments/spec/rules/0/matches/0/headers", 2, "spec.rules[0].matches[0].headers"),
    ("resources/multi-tenant", "Gateway/shared/spec/listeners/0/allowedRoutes", 2, "spec.listeners[0].allowedRoutes"),
    ("resources/cross-namespace", "HTTPRoute/cart/spec/rules/0/backendRefs/0/namespace", 3, "spec.rules[0].backendRefs[0].namespace"),
];
