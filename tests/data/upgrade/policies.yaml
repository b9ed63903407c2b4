# Gains failOpen in Envoy Gateway v1.5.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: scan
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: door}]
  extProc:
    - backendRefs: [{name: scanner, port: 50051}]
---
# Gains refreshToken in v1.6.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata:
  name: members
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: door}]
  oidc:
    clientID: library
    clientSecret: {name: members}
    provider: {issuer: https://members.library.test}
---
# Cannot be created from v1.8.0, although applying it unchanged still passes.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: shut
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: door}]
  rateLimit:
    type: Global
    global:
      rules:
        - limit:
            unit: Hour
            requests: 0
