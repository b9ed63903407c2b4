# What people write for `ingresses.yaml`: the paths, and the login.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front}
spec:
  gatewayClassName: eg
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: all}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: upgrade}
spec:
  parentRefs: [{name: front, sectionName: http}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 301}}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [www.library.test]
  rules:
    - backendRefs: [{name: site, port: 80, weight: 1}, {name: next, port: 80, weight: 1}]
    - matches: [{path: {type: Exact, value: /help/}}]
      backendRefs: [{name: help, port: 8080}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.library.test]
  rules:
    - backendRefs: [{name: desk, port: 80}]
    - matches: [{path: {value: /books}}]
      backendRefs: [{name: books, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: staff}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.library.test]
  rules: [{matches: [{path: {value: /staff}}], backendRefs: [{name: desk, port: 80}]}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: staff}]
  extAuth: {http: {backendRefs: [{name: doorman, port: 80}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: vault
  annotations: {nginx.ingress.kubernetes.io/whitelist-source-range: 10.1.0.0/16}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [vault.library.test]
  rules: [{backendRefs: [{name: vault, port: 443}]}]
