# What Envoy Gateway's quick start applies. kind has no load balancer, so the proxy gets a ClusterIP.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: cluster-ip}
spec:
  provider: {type: Kubernetes, kubernetes: {envoyService: {type: ClusterIP}}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec:
  controllerName: gateway.envoyproxy.io/gatewayclass-controller
  parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, namespace: default, name: cluster-ip}
---
apiVersion: v1
kind: Pod
metadata: {name: backend, labels: {app: backend}}
spec:
  containers:
    - {name: echo, image: "registry.k8s.io/gateway-api/echo-basic:v1.6.0-dev.3"}
---
apiVersion: v1
kind: Service
metadata: {name: backend}
spec:
  selector: {app: backend}
  ports: [{port: 80, targetPort: 3000}]
