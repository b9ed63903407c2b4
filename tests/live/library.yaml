apiVersion: v1
kind: Namespace
metadata: {name: library}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: public}
spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front, namespace: library}
spec:
  gatewayClassName: public
  listeners: [{name: web, protocol: HTTP, port: 80}]
---
apiVersion: v1
kind: Service
metadata: {name: shelves, namespace: library}
spec: {ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: shelves, namespace: library, labels: {kubernetes.io/service-name: shelves}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1], conditions: {ready: true}}]
ports: [{name: "", port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: books, namespace: library, labels: {app.kubernetes.io/instance: library}}
spec:
  parentRefs: [{name: front}]
  hostnames: [books.test]
  rules: [{backendRefs: [{name: shelves, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: staff, namespace: library}
spec:
  parentRefs: [{name: front}]
  hostnames: [staff.test]
  rules: [{matches: [{path: {value: /desk}}], backendRefs: [{name: shelves, port: 80}]}]
---
apiVersion: v1
kind: Secret
metadata: {name: keys, namespace: library}
stringData: {clerk: canary-of-the-cluster}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: {name: stamp, namespace: library}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: books}]
  lua: [{type: Inline, inline: 'function envoy_on_response(it) it:headers():add("x-stamp", "on") end'}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff, namespace: library, labels: {app.kubernetes.io/instance: library}}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: staff}]
  apiKeyAuth: {credentialRefs: [{name: keys}], extractFrom: [{headers: [x-key]}]}
