# From v1.9, Lua has to be turned on in the controller's settings.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: signed
spec:
  parentRefs: [{name: door}]
  hostnames: [signed.test]
  rules:
    - backendRefs: [{name: shelves, port: 8080}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: sign
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: signed}]
  lua:
    - type: Inline
      inline: |
        function envoy_on_request(request)
          request:headers():replace("x-signed-by", "library")
        end
