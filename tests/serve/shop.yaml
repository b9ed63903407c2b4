apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front, namespace: books}
spec:
  gatewayClassName: eg
  listeners:
    - {name: http, protocol: HTTP, port: 80}
    - {name: https, protocol: HTTPS, port: 443, hostname: "*.books.test", tls: {certificateRefs: [{name: books}]}}
    - {name: database, protocol: TCP, port: 5432}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: site, namespace: books}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [www.books.test]
  rules:
    - backendRefs: [{name: site, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: api, namespace: books}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [api.books.test]
  rules:
    - matches: [{path: {value: /v1}}]
      filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /inside}}}]
      backendRefs: [{name: api, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: plain, namespace: books}
spec:
  parentRefs: [{name: front, sectionName: http}]
  hostnames: [plain.books.test]
  rules:
    - matches: [{path: {value: /old}}]
      backendRefs: [{name: site, port: 80}]
    - matches: [{path: {value: /down}}]
      backendRefs: [{name: down, port: 80}]
    - matches: [{path: {value: /other}}]
      backendRefs: [{name: other, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: rpc, namespace: books}
spec:
  parentRefs: [{name: front, sectionName: https}]
  hostnames: [rpc.books.test]
  rules:
    - backendRefs: [{name: rpc, port: 9000}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: TCPRoute
metadata: {name: database, namespace: books}
spec:
  parentRefs: [{name: front, sectionName: database}]
  rules:
    - backendRefs: [{name: database, port: 5432}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: login, namespace: books}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: site}]
  oidc:
    provider: {issuer: "https://id.test/books"}
    clientID: books
    clientSecret: {name: client}
    redirectURL: https://www.books.test/callback
    forwardAccessToken: true
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: api, namespace: books}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: api}]
  cors: {allowOrigins: ["https://www.books.test"], allowMethods: [GET], allowHeaders: [authorization]}
  jwt:
    providers:
      - name: id
        issuer: https://id.test/books
        audiences: [books]
        remoteJWKS: {uri: "https://id.test/books/keys"}
        claimToHeaders: [{claim: email, header: x-email}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: limit, namespace: books}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: GRPCRoute, name: rpc}]
  rateLimit: {local: {rules: [{limit: {requests: 1, unit: Day}}]}}
