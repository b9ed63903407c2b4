# Wrong on every release: no ReferenceGrant opens the other namespace.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: loans
spec:
  parentRefs: [{name: door}]
  hostnames: [loans.test]
  rules:
    - backendRefs: [{name: ledger, namespace: finance, port: 8080}]
