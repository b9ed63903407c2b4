apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: edge}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: Gateway, name: edge}
  headers:
    withUnderscoresAction: DropHeader
    requestID: Preserve
    xForwardedClientCert: {mode: Sanitize}
    earlyRequestHeaders: {set: [{name: x-early, value: one}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: hashed}
spec:
  parentRefs: [{name: edge}]
  hostnames: [hashed.test]
  rules:
    - backendRefs: [{name: hashed, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: hashed}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: hashed}
  loadBalancer: {type: ConsistentHash, consistentHash: {type: Headers, headers: [{name: x-user}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: checked}
spec:
  parentRefs: [{name: edge}]
  hostnames: [checked.test]
  rules:
    - backendRefs: [{name: checked, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: checked}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: checked}
  healthCheck:
    active: {type: HTTP, interval: 1s, http: {path: /ready, expectedStatuses: [204]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: narrow}
spec:
  parentRefs: [{name: edge}]
  hostnames: [narrow.test]
  rules:
    - backendRefs: [{name: narrow, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: narrow}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: narrow}
  circuitBreaker: {maxParallelRequests: 2}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: asked}
spec:
  parentRefs: [{name: edge}]
  hostnames: [asked.test]
  rules:
    - backendRefs: [{name: asked, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: asked}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: asked}
  extAuth:
    http: {backendRefs: [{name: judge, port: 80}]}
    bodyToExtAuth: {maxRequestBytes: 100}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: public}
spec:
  parentRefs: [{name: edge}]
  hostnames: [public.test]
  rules:
    - backendRefs: [{name: public, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: public}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: public}
  authorization:
    defaultAction: Deny
    rules: [{name: open, action: Allow, cel: "request.path.startsWith('/open')"}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: locked}
spec:
  parentRefs: [{name: edge}]
  hostnames: [locked.test]
  rules:
    - backendRefs: [{name: locked, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: locked}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: locked}
  basicAuth: {users: {name: users}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: locked}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: locked}
  responseOverride:
    - match: {statusCodes: [{type: Value, value: 401}]}
      source: Local
      response: {body: {type: Inline, inline: Please log in.}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: tagged}
spec:
  parentRefs: [{name: edge}]
  hostnames: [tagged.test]
  rules:
    - backendRefs:
        - name: tagged
          port: 80
          filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-tag, value: one}]}}]
