name: GRPCRoute
needs: [GRPCRoute]
steps:
  - apply: ../../fixtures/resources/grpc-route.yaml
  - get: GRPCRoute/orders
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        rules:
          - matches: [{method: {type: Exact, service: shop.Orders}}]
            backendRefs: [{kind: Service, name: orders, weight: 1}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: orders}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - matches: [{method: {service: shop.Orders, method: Place}}]
            backendRefs: [{name: orders, port: 9000}]
  - get: GRPCRoute/orders
    expect:
      metadata: {generation: 2}
      spec.rules[0].matches[0].method.method: Place
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: nameless}
      spec:
        rules:
          - matches: [{method: {type: Exact}}]
    expect: {message: {contains: "'service' or 'method' must be specified"}}
  - delete: GRPCRoute/orders
  - get: GRPCRoute/orders
    expect: {absent: true}
