apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: vault}
spec:
  parentRefs: [{name: edge}]
  hostnames: [vault.test]
  rules:
    - backendRefs: [{name: vault, port: 443}]
---
apiVersion: v1
kind: Service
metadata: {name: vault}
spec:
  selector: {app: vault}
  ports: [{name: https, port: 443}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: stream}
spec:
  parentRefs: [{name: edge}]
  hostnames: [stream.test]
  rules:
    - backendRefs: [{name: stream, port: 9000}]
---
apiVersion: v1
kind: Service
metadata: {name: stream}
spec:
  selector: {app: stream}
  ports: [{name: grpc, port: 9000}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: paint}
spec:
  parentRefs: [{name: edge}]
  hostnames: [paint.test]
  rules:
    - backendRefs: [{name: paint, port: 8000}]
---
apiVersion: v1
kind: Service
metadata: {name: paint-app}
spec:
  selector: {app: paint-app}
  ports: [{name: http, port: 8000}]
---
# No unused Service has a like name or this port.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: mail}
spec:
  parentRefs: [{name: edge}]
  hostnames: [mail.test]
  rules:
    - backendRefs: [{name: mail, port: 25}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: walled}
spec:
  parentRefs: [{name: edge}]
  hostnames: [walled.test]
  rules:
    - backendRefs: [{name: walled, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: walled}
spec:
  selector: {app: walled}
  ports: [{name: http, port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: walled}
spec:
  podSelector: {matchLabels: {app: walled}}
  ingress: [{from: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: status}
spec:
  parentRefs: [{name: edge}]
  hostnames: ['*.corp.test']
  rules:
    - matches: [{path: {value: /status}}]
      backendRefs: [{name: status, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: wiki}
spec:
  parentRefs: [{name: edge}]
  hostnames: [wiki.corp.test]
  rules:
    - matches: [{path: {value: /pages}}]
      backendRefs: [{name: wiki, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: first}
spec:
  parentRefs: [{name: edge}]
  hostnames: [twice.test]
  rules:
    - backendRefs: [{name: first, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: second}
spec:
  parentRefs: [{name: edge}]
  hostnames: [twice.test]
  rules:
    - backendRefs: [{name: second, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: order}
spec:
  parentRefs: [{name: edge}]
  hostnames: [order.test]
  rules:
    - matches: [{method: POST}]
      backendRefs: [{name: by-method, port: 80}]
    - matches: [{headers: [{name: x-a, value: "1"}, {name: x-b, value: "1"}]}]
      backendRefs: [{name: by-headers, port: 80}]
