# From v1.8, Envoy Gateway hands a fixed body to Envoy as a format string.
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
    - matches: [{path: {type: Exact, value: /notice}}]
      filters:
        - type: ExtensionRef
          extensionRef: {group: gateway.envoyproxy.io, kind: HTTPRouteFilter, name: notice}
    - backendRefs: [{name: shelves, port: 8080}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: HTTPRouteFilter
metadata:
  name: notice
spec:
  directResponse:
    body:
      type: Inline
      inline: The reading room is 95% full
