name: a set-up of gRPC services by method, region and weight
needs: [GRPCRoute]
steps:
  - apply: [../../fixtures/resources/gateway.yaml, ../../fixtures/resources/grpc-routing.yaml]
  - get: GRPCRoute/payments
    expect:
      spec:
        rules:
          - matches: [{method: {type: Exact}, headers: [{type: RegularExpression, value: "eu-.*"}]}]
          - backendRefs: [{weight: 95}, {weight: 5}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: health}
      spec:
        parentRefs: [{name: edge, sectionName: https}]
        hostnames: [rpc.test]
        rules:
          - matches: [{method: {service: grpc.health.v1.Health}}]
            backendRefs: [{name: health, port: 9000}]
  - get: GRPCRoute/health
    expect:
      spec.rules[0].matches: [{method: {service: grpc.health.v1.Health, method: {absent: true}}}]
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: as-a-path}
      spec:
        rules:
          - matches: [{method: {service: /pay.v2.Payments/Charge}}]
    expect: {message: {contains: service must only contain valid characters}}
  - delete: [../../fixtures/resources/grpc-routing.yaml, Gateway/edge]
  - get: GRPCRoute/payments
    expect: {absent: true}
