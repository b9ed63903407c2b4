name: GatewayClass
needs: [GatewayClass]
steps:
  - apply: ../../fixtures/resources/gateway-class.yaml
  - get: GatewayClass/${ns}
    expect:
      metadata: {generation: 1, namespace: {absent: true}}
      spec: {controllerName: example.net/gateway, description: {absent: true}}
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GatewayClass
      metadata: {name: "${ns}"}
      spec:
        controllerName: example.net/gateway
        description: For internal traffic
  - get: GatewayClass/${ns}
    expect:
      metadata: {generation: 2}
      spec: {description: For internal traffic}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GatewayClass
      metadata: {name: "${ns}"}
      spec:
        controllerName: example.net/another
    expect: {message: {contains: immutable}}
  - delete: GatewayClass/${ns}
  - get: GatewayClass/${ns}
    expect: {absent: true}
