# Edits, each made to objects of its own so that one comparison serves them all. An entry gives a part before and after,
# and then what `diff` must say of it: a change, `config` for config-changed, or `none`.
# A route is called by its entry's name, has the host NAME.test, and sends everything to `a` unless the entry says otherwise.

rule:
  path-longer: [{matches: [{path: {value: /a}}]}, {matches: [{path: {value: /a/b}}]}, closed]
  path-shorter: [{matches: [{path: {value: /a/b}}]}, {matches: [{path: {value: /a}}]}, opened]
  exact-to-prefix: [{matches: [{path: {type: Exact, value: /a}}]}, {matches: [{path: {value: /a}}]}, opened]
  regex-wider:
    - {matches: [{path: {type: RegularExpression, value: "/a/[0-9]+"}}]}
    - {matches: [{path: {type: RegularExpression, value: "/a/.+"}}]}
    - opened
  regex-subtle:
    - {matches: [{path: {type: RegularExpression, value: "/a/[a-y]{9}"}}]}
    - {matches: [{path: {type: RegularExpression, value: "/a/[a-z]{9}"}}]}
    - opened
  method-dropped: [{matches: [{method: PUT}]}, {matches: [{}]}, opened]
  method-added: [{matches: [{}]}, {matches: [{method: GET}]}, closed]
  header-dropped: [{matches: [{headers: [{name: x-a, value: b}]}]}, {}, opened]
  header-value: [{matches: [{headers: [{name: x-a, value: b}]}]}, {matches: [{headers: [{name: x-a, value: c}]}]}, closed]
  query-dropped: [{matches: [{queryParams: [{name: q, value: b}]}]}, {}, opened]
  backend: [{}, {backendRefs: [{name: b, port: 80}]}, rerouted]
  backend-port: [{backendRefs: [{name: c, port: 80}]}, {backendRefs: [{name: c, port: 81}]}, rerouted]
  canary: [{}, {backendRefs: [{name: a, port: 80, weight: 999}, {name: b, port: 80}]}, rerouted]
  weights:
    - {backendRefs: [{name: a, port: 80}, {name: b, port: 80}]}
    - {backendRefs: [{name: a, port: 80, weight: 9}, {name: b, port: 80}]}
    - rerouted
  weights-slightly:
    - {backendRefs: [{name: a, port: 80, weight: 50}, {name: b, port: 80, weight: 50}]}
    - {backendRefs: [{name: a, port: 80, weight: 501}, {name: b, port: 80, weight: 499}]}
    - config
  request-header: [{}, {filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-a, value: b}]}}]}, altered]
  response-header:
    - {filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: x-a, value: b}]}}]}
    - {filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: x-a, value: c}]}}]}
    - altered
  header-removed: [{}, {filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-debug]}}]}, altered]
  rewrite-path: [{}, {filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /b}}}]}, altered]
  rewrite-host: [{}, {filters: [{type: URLRewrite, urlRewrite: {hostname: inner.test}}]}, altered]
  redirect:
    - {backendRefs: [], filters: [{type: RequestRedirect, requestRedirect: {hostname: far.example}}]}
    - {backendRefs: [], filters: [{type: RequestRedirect, requestRedirect: {hostname: far.example, statusCode: 301}}]}
    - altered
  mirror: [{}, {filters: [{type: RequestMirror, requestMirror: {backendRef: {name: b, port: 80}}}]}, altered]
  timeout-short: [{timeouts: {request: 500ms}}, {timeouts: {request: 30s}}, altered]
  timeout-long: [{timeouts: {request: 5m}}, {timeouts: {request: 10m}}, config]
  retry: [{}, {retry: {attempts: 2, codes: [503]}}, altered]
  session:
    - {backendRefs: [{name: a, port: 80}]}
    - {backendRefs: [{name: a, port: 80}], sessionPersistence: {type: Cookie, sessionName: s}}
    - altered
  same-duration: [{timeouts: {request: 60s}}, {timeouts: {request: 1m}}, none]
  same-defaults:
    - {}
    - {matches: [{path: {type: PathPrefix, value: /}}], backendRefs: [{group: "", kind: Service, name: a, port: 80, weight: 1}]}
    - none
  same-shares:
    - {backendRefs: [{name: a, port: 80}, {name: b, port: 80}]}
    - {backendRefs: [{name: b, port: 80, weight: 50}, {name: a, port: 80, weight: 50}]}
    - none
  same-named: [{}, {name: main}, none]
  same-headers:
    - {filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-a, value: "1"}, {name: x-b, value: "2"}]}}]}
    - {filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-b, value: "2"}, {name: x-a, value: "1"}]}}]}
    - none

HTTPRoute:
  host-added: [{}, {hostnames: [host-added.test, more.test]}, opened]
  host-wildcard: [{hostnames: [one.wild.test]}, {hostnames: ["*.wild.test"]}, opened]
  parent: [{}, {parentRefs: [{name: edge, sectionName: other}]}, closed]
  order-matters:
    - rules: &two
        - &first {matches: [{headers: [{name: x-a, value: "1"}]}], backendRefs: [{name: a, port: 80}]}
        - &second {matches: [{headers: [{name: x-b, value: "1"}]}], backendRefs: [{name: b, port: 80}]}
    - {rules: [*second, *first]}
    - rerouted
  same-order:
    - rules:
        - &x {matches: [{path: {value: /x}}], backendRefs: [{name: a, port: 80}]}
        - &y {matches: [{path: {value: /y}}], backendRefs: [{name: b, port: 80}]}
    - {rules: [*y, *x]}
    - none

SecurityPolicy:
  basic-removed: [{basicAuth: {users: {name: users}}}, null, opened]
  basic-added: [null, {basicAuth: {users: {name: staff}}}, closed]
  basic-secret: [{basicAuth: {users: {name: users}}}, {basicAuth: {users: {name: others}}}, config]
  key-header:
    - {apiKeyAuth: {credentialRefs: [{name: keys}], extractFrom: [{headers: [x-key]}]}}
    - {apiKeyAuth: {credentialRefs: [{name: keys}], extractFrom: [{headers: [x-other]}]}}
    - closed
  jwt-optional:
    - {jwt: {providers: [&id {name: id, issuer: one, audiences: [shop], remoteJWKS: {uri: "https://id.example/keys"}}]}}
    - {jwt: {optional: true, providers: [*id]}}
    - opened
  jwt-audience: [{jwt: {providers: [*id]}}, {jwt: {providers: [{<<: *id, audiences: [shop, till]}]}}, opened]
  jwt-issuer: [{jwt: {providers: [*id]}}, {jwt: {providers: [{<<: *id, issuer: two}]}}, closed]
  jwt-keys: [{jwt: {providers: [*id]}}, {jwt: {providers: [{<<: *id, remoteJWKS: {uri: "https://id.example/new"}}]}}, config]
  jwt-claim: [{jwt: {providers: [*id]}}, {jwt: {providers: [{<<: *id, claimToHeaders: [{claim: sub, header: x-user}]}]}}, altered]
  oidc-scopes:
    - {oidc: &login {provider: {issuer: "https://id.example"}, clientID: shop, clientSecret: {name: client}}}
    - {oidc: {<<: *login, scopes: [email]}}
    - altered
  range-wider:
    - {authorization: {rules: [{action: Allow, principal: {clientCIDRs: [10.1.0.0/16]}}]}}
    - {authorization: {rules: [{action: Allow, principal: {clientCIDRs: [10.0.0.0/8]}}]}}
    - opened
  default-action:
    - {authorization: {rules: [&office {action: Allow, principal: {clientCIDRs: [10.1.0.0/16]}}]}}
    - {authorization: {defaultAction: Allow, rules: [*office]}}
    - opened
  ext-auth-removed: [{extAuth: &guard {http: {backendRefs: [{name: guard, port: 80}]}}}, null, opened]
  ext-auth-fail-open: [{extAuth: *guard}, {extAuth: {<<: *guard, failOpen: true}}, opened]
  ext-auth-server: [{extAuth: *guard}, {extAuth: {http: {backendRefs: [{name: warden, port: 80}]}}}, config]
  cors-origin: [{cors: {allowOrigins: ["https://a.test"]}}, {cors: {allowOrigins: ["*"]}}, altered]
  cors-age: [{cors: {allowOrigins: ["https://a.test"], maxAge: 1m}}, {cors: {allowOrigins: ["https://a.test"], maxAge: 2m}}, altered]
  same-login: [{oidc: *login}, {oidc: {<<: *login, logoutPath: /logout}}, none]
  same-rules:
    - {authorization: {rules: [*office, &lab {action: Allow, principal: {clientCIDRs: [10.2.0.0/16]}}]}}
    - {authorization: {defaultAction: Deny, rules: [*lab, *office]}}
    - none
  same-selected:
    - {jwt: {providers: [*id]}}
    - {jwt: {providers: [*id]}, targetRefs: null, targetSelectors: [{kind: HTTPRoute, matchLabels: {name: same-selected}}]}
    - none

BackendTrafficPolicy:
  limit-raised:
    - {rateLimit: {local: {rules: [{limit: {requests: 3, unit: Hour}}]}}}
    - {rateLimit: {local: {rules: [{limit: {requests: 6, unit: Hour}}]}}}
    - opened
  limit-large:
    - {rateLimit: {local: {rules: [{limit: {requests: 100000, unit: Hour}}]}}}
    - {rateLimit: {local: {rules: [{limit: {requests: 200000, unit: Hour}}]}}}
    - config
  global-limit:
    - {rateLimit: {type: Global, global: {rules: [{clientSelectors: [&each {headers: [{name: x-user, type: Distinct}]}], limit: {requests: 4, unit: Hour}}]}}}
    - {rateLimit: {type: Global, global: {rules: [{clientSelectors: [*each], limit: {requests: 2, unit: Hour}}]}}}
    - closed
  same-inverted:
    - &inverted
      rateLimit:
        type: Global
        global:
          rules:
            - clientSelectors: [{headers: [{name: x-user, type: Distinct}, {name: x-user, value: admin, invert: true}]}]
              limit: {requests: 2, unit: Hour}
    - *inverted
    - none
  breaker-shut: [null, {circuitBreaker: {maxParallelRequests: 0}}, closed]
  keep-alive: [{tcpKeepalive: {idleTime: 20m}}, {tcpKeepalive: {idleTime: 30m}}, config]
  breaker: [null, {circuitBreaker: {maxConnections: 50}}, config]
  balancer: [{loadBalancer: {type: RoundRobin}}, {loadBalancer: {type: Random}}, config]
  ejection: [null, {healthCheck: {passive: {consecutive5XxErrors: 50}}}, config]
  connect: [{timeout: {tcp: {connectTimeout: 2s}}}, {timeout: {tcp: {connectTimeout: 3s}}}, config]
  compression: [null, {compression: [{type: Gzip}]}, altered]
  abort: [null, {faultInjection: {abort: {httpStatus: 501, percentage: 100}}}, closed]
  buffer: [{requestBuffer: {limit: 1Ki}}, {requestBuffer: {limit: 4Ki}}, opened]
  override:
    - {responseOverride: [{match: &missing {statusCodes: [{type: Value, value: 404}]}, response: {body: {type: Inline, inline: gone}}}]}
    - {responseOverride: [{match: *missing, response: {body: {type: Inline, inline: lost}}}]}
    - altered
  same-breaker: [null, {circuitBreaker: {maxConnections: 1024}}, none]

EnvoyExtensionPolicy:
  lua:
    - {lua: [{type: Inline, inline: "function envoy_on_response(h) h:headers():add('x-l', 'one') end"}]}
    - {lua: [{type: Inline, inline: "function envoy_on_response(h) h:headers():add('x-l', 'two') end"}]}
    - altered
  wasm:
    - {wasm: [{code: {type: Image, image: {url: "images.example/filter:1"}}}]}
    - {wasm: [{code: {type: Image, image: {url: "images.example/filter:2"}}}]}
    - config
  same-script:
    - {lua: [{type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: script}}]}
    - {lua: [{type: ValueRef, valueRef: {group: v1, kind: ConfigMap, name: script}}]}
    - none
  processor: [{extProc: [{backendRefs: [{name: filter, port: 80}], processingMode: {request: {}}}]}, null, opened]

# Each of these has a listener of its own.
ClientTrafficPolicy:
  idle: [{timeout: {http: {idleTimeout: 30s}}}, {timeout: {http: {idleTimeout: 5m}}}, config]
  slashes: [null, {path: {disableMergeSlashes: true}}, altered]
  underscores: [null, {headers: {withUnderscoresAction: Allow}}, opened]
  connections: [null, {connection: {connectionLimit: {value: 5000}}}, config]
