# All that it takes to answer as `ingresses.yaml` does.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front}
spec:
  gatewayClassName: eg
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: all}]}}
    - {name: vault, protocol: HTTPS, port: 443, hostname: vault.library.test, tls: {certificateRefs: [{name: vault}]}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: front}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: front}]
  path: {escapedSlashesAction: KeepUnchanged}
  headers:
    withUnderscoresAction: DropHeader
    earlyRequestHeaders:
      remove: [X-Forwarded-For]
      set:
        - {name: X-Real-IP, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
        - {name: X-Forwarded-Host, value: "%REQ(:AUTHORITY)%"}
        - {name: X-Forwarded-Port, value: "443"}
        - {name: X-Forwarded-Scheme, value: https}
        - {name: X-Scheme, value: https}
    lateResponseHeaders:
      set: [{name: Strict-Transport-Security, value: max-age=31536000; includeSubDomains}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: vault}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: front, sectionName: vault}]
  tls: {clientValidation: {caCertificateRefs: [{name: clerks}]}}
  path: {escapedSlashesAction: KeepUnchanged}
  headers:
    withUnderscoresAction: DropHeader
    earlyRequestHeaders:
      remove: [X-Forwarded-For]
      set:
        - {name: X-Real-IP, value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"}
        - {name: X-Forwarded-Host, value: "%REQ(:AUTHORITY)%"}
        - {name: X-Forwarded-Port, value: "443"}
        - {name: X-Forwarded-Scheme, value: https}
        - {name: X-Scheme, value: https}
    lateResponseHeaders:
      set: [{name: Strict-Transport-Security, value: max-age=31536000; includeSubDomains}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: front}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: front}]
  timeout: {http: {requestTimeout: 0s, streamIdleTimeout: 60s}}
  requestBuffer: {limit: 1Mi}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: upgrade}
spec:
  parentRefs: [{name: front, sectionName: http}]
  hostnames: [www.library.test, api.library.test, vault.library.test]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 308}}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site-redirects}
spec:
  parentRefs: [{name: front, sectionName: http}, {name: front, sectionName: https}]
  hostnames: [www.library.test]
  rules:
    - matches: [{path: {type: Exact, value: /}}]
      filters: [{type: RequestRedirect, requestRedirect: {path: {type: ReplaceFullPath, replaceFullPath: /home}}}]
    - matches: [{path: {type: Exact, value: /help}}]
      filters: [{type: RequestRedirect, requestRedirect: {statusCode: 301, path: {type: ReplaceFullPath, replaceFullPath: /help/}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [www.library.test]
  rules:
    - backendRefs: [{name: site, port: 80, weight: 80}, {name: next, port: 80, weight: 20}]
    - matches: [{headers: [{name: x-next, value: "yes"}]}]
      backendRefs: [{name: next, port: 80}]
    - matches: [{path: {type: Exact, value: /help/}}]
      backendRefs: [{name: help, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: vault}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: vault}]
  mergeType: StrategicMerge
  loadBalancer: {type: ConsistentHash, consistentHash: {type: Cookie, cookie: {name: INGRESSCOOKIE, ttl: 0s}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: open}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.library.test]
  rules: [{backendRefs: [{name: desk, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: books}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.library.test]
  rules:
    - matches: [{path: {type: RegularExpression, value: "(?i)/books(/.*)?"}}]
      filters:
        - {type: ExtensionRef, extensionRef: {group: gateway.envoyproxy.io, kind: HTTPRouteFilter, name: books}}
        - type: CORS
          cors:
            allowOrigins: ["https://www.library.test"]
            allowMethods: [GET, PUT, POST, DELETE, PATCH, OPTIONS]
            allowHeaders: [Authorization]
            allowCredentials: true
            maxAge: 1728000
      backendRefs: [{name: books, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: HTTPRouteFilter
metadata: {name: books}
spec:
  urlRewrite: {path: {type: ReplaceRegexMatch, replaceRegexMatch: {pattern: "(?i)^/books/?(.*)$", substitution: /\1}}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: books}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: books}]
  mergeType: StrategicMerge
  rateLimit: {local: {rules: [{limit: {requests: 50, unit: Second}}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: staff}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.library.test]
  rules: [{matches: [{path: {type: RegularExpression, value: "(?i)/staff.*"}}], backendRefs: [{name: desk, port: 80}]}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: staff}]
  extAuth: {http: {backendRefs: [{name: doorman, port: 80}], headersToBackend: [X-User]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: vault}
spec:
  parentRefs: [{name: front, sectionName: vault}]
  hostnames: [vault.library.test]
  rules: [{backendRefs: [{name: vault, port: 443}]}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: vault}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: vault}]
  authorization: {defaultAction: Deny, rules: [{action: Allow, principal: {clientCIDRs: [10.1.0.0/16]}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: BackendTLSPolicy
metadata: {name: vault}
spec:
  targetRefs: [{group: "", kind: Service, name: vault}]
  validation: {hostname: vault.library.test, wellKnownCACertificates: System}
