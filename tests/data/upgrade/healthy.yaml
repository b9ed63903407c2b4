# Sound on every release. The weights would show a comparison that depends on luck.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: door
spec:
  gatewayClassName: eg
  listeners:
    - {name: http, protocol: HTTP, port: 80}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: library
spec:
  parentRefs: [{name: door}]
  hostnames: [library.test]
  rules:
    - matches: [{path: {value: /search}}]
      backendRefs:
        - {name: index, port: 8080, weight: 95}
        - {name: index-next, port: 8080, weight: 5}
    - backendRefs: [{name: shelves, port: 8080}]
