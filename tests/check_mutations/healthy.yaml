apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: quay, namespace: NS}
spec:
  gatewayClassName: eg
  listeners:
    - {name: plain, port: 80, protocol: HTTP, hostname: "*.NS.test"}
    - {name: secure, port: 443, protocol: HTTPS, hostname: "*.NS.test", tls: {certificateRefs: [{name: quay}]}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: upgrade, namespace: NS}
spec:
  parentRefs: [{name: quay, sectionName: plain}]
  hostnames: [www.NS.test]
  rules:
    - filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: office, namespace: NS}
spec:
  parentRefs: [{name: quay, sectionName: secure}]
  hostnames: [office.NS.test]
  rules:
    - matches: [{headers: [{name: x-shift, value: night}]}]
      backendRefs: [{name: ledger, port: 80}]
    - matches: [{path: {value: /books}}]
      filters: [{type: URLRewrite, urlRewrite: {hostname: inner.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /v3}}}]
      backendRefs: [{name: ledger, port: 80}]
    - backendRefs: [{name: ledger, port: 80, weight: 1}]
---
apiVersion: v1
kind: Service
metadata: {name: ledger, namespace: NS}
spec: {ports: [{port: 80}]}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff, namespace: NS}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: office}]
  basicAuth: {users: {name: staff}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: tidy, namespace: NS}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: quay}]
  headers: {earlyRequestHeaders: {remove: [x-debug]}}
