# The standard channel has neither of this rule's last two fields.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: archive
spec:
  rules:
    - backendRefs: [{name: archive, port: 8443}]
      retry:
        attempts: 2
      sessionPersistence:
        type: Header
        sessionName: x-reader
---
# The standard channel never served this version.
apiVersion: gateway.networking.k8s.io/v1alpha3
kind: BackendTLSPolicy
metadata:
  name: archive
spec:
  targetRefs: [{group: "", kind: Service, name: archive}]
  validation:
    wellKnownCACertificates: System
    hostname: archive.library.test
---
# Gateway API v1.5 has ListenerSet in its place.
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XListenerSet
metadata:
  name: annex
spec:
  parentRef: {name: door}
  listeners:
    - {name: annex, port: 8081, protocol: HTTP}
