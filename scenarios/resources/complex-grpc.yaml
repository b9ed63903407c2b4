name: a GRPCRoute with several parents, matches, filters and backends
needs: [GRPCRoute]
steps:
  - apply: ../../fixtures/resources/complex-grpc.yaml
  - get: GRPCRoute/shop
    expect:
      spec:
        parentRefs: [{kind: Gateway, sectionName: https}, {kind: Gateway, name: internal}]
        rules:
          - matches:
              - {method: {type: Exact, method: Place}, headers: [{type: Exact, name: x-plan}]}
              - {method: {type: RegularExpression, method: "List.*"}}
            filters: [{type: RequestHeaderModifier}, {requestMirror: {backendRef: {kind: Service, name: audit}}}]
            backendRefs: [{weight: 3}, {weight: 1, filters: [{type: ResponseHeaderModifier}]}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: shop}
      spec:
        parentRefs: [{name: internal}]
        rules:
          - backendRefs: [{name: orders-next, port: 9000}]
  - get: GRPCRoute/shop
    expect:
      spec:
        parentRefs: [{name: internal}]
        rules: [{filters: {absent: true}, backendRefs: [{name: orders-next}]}]
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: GRPCRoute
      metadata: {name: repeated}
      spec:
        rules:
          - filters:
              - {type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-one]}}
              - {type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-two]}}
    expect: {message: {contains: RequestHeaderModifier filter cannot be repeated}}
  - delete: GRPCRoute/shop
  - get: GRPCRoute/shop
    expect: {absent: true}
