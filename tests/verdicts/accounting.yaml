apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80}]
---
# Other methods are opened.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: files}
spec:
  parentRefs: [{name: edge}]
  hostnames: [files.test]
  rules:
    - matches: [{path: {value: /files}, method: GET}]
      backendRefs: [{name: files, port: 80}]
---
# Once the last rule has gone, the second takes some of its requests.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: search}
spec:
  parentRefs: [{name: edge}]
  hostnames: [search.test]
  rules:
    - matches: [{path: {value: /}}]
      backendRefs: [{name: site, port: 80}]
    - matches: [{path: {value: /api}, method: POST}]
      backendRefs: [{name: writer, port: 80}]
    - matches: [{path: {value: /api/search}}]
      backendRefs: [{name: site, port: 80}]
---
# Only the second of the two routes loses a denied range.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: blog}
spec:
  parentRefs: [{name: edge}]
  hostnames: [blog.test]
  rules:
    - backendRefs: [{name: blog, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: pay}
spec:
  parentRefs: [{name: edge}]
  hostnames: [pay.test]
  rules:
    - backendRefs: [{name: pay, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: blog}
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: blog}
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: pay}
  authorization:
    defaultAction: Allow
    rules: [{action: Deny, principal: {clientCIDRs: [203.0.113.0/24]}}]
---
# A default is spelt out.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: quiet}
spec:
  parentRefs: [{name: edge}]
  hostnames: [quiet.test]
  rules:
    - matches: [{path: {value: /plain}}]
      backendRefs: [{name: quiet, port: 80}]
---
# It lacks a ReferenceGrant in both revisions, so its new timeout cannot be seen.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: broken}
spec:
  parentRefs: [{name: edge}]
  hostnames: [broken.test]
  rules:
    - backendRefs: [{name: ledger, namespace: elsewhere, port: 80}]
      timeouts: {request: 20s}
---
# Its backend comes home.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: mended}
spec:
  parentRefs: [{name: edge}]
  hostnames: [mended.test]
  rules:
    - backendRefs: [{name: till, namespace: abroad, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed}
spec:
  podSelector: {}
  policyTypes: [Egress]
