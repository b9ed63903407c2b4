# Envoy Gateway v1.9 watches TCPRoute at v1, which Gateway API serves only from v1.6.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: hatch
spec:
  gatewayClassName: eg
  listeners:
    - {name: sql, protocol: TCP, port: 5432}
---
apiVersion: gateway.networking.k8s.io/v1alpha2
kind: TCPRoute
metadata:
  name: catalogue
spec:
  parentRefs: [{name: hatch}]
  rules:
    - backendRefs: [{name: catalogue, port: 5432}]
