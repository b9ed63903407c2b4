name: a stack across four namespaces
needs: [ReferenceGrant]
steps:
  - apply: ../../fixtures/resources/cross-namespace.yaml
  - get: Gateway/edge
    expect:
      spec.listeners[0].tls.certificateRefs: [{kind: Secret, namespace: "${ns.certs}"}]
  - get: HTTPRoute/cart
    namespace: apps
    expect:
      spec:
        parentRefs: [{kind: Gateway, namespace: "${ns}"}]
        rules: [{backendRefs: [{kind: Service, namespace: "${ns.shop}"}]}]
  - apply:
      apiVersion: gateway.networking.k8s.io
      kind: ReferenceGrant
      metadata: {name: routes, namespace: "${ns.shop}"}
      spec:
        from:
          - {group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: "${ns.apps}"}
          - {group: gateway.networking.k8s.io, kind: GRPCRoute, namespace: "${ns.apps}"}
        to: [{group: "", kind: Service, name: cart}]
  - get: ReferenceGrant/routes
    expect:
      spec.from: {contains: {kind: GRPCRoute}}
  - reject:
      apiVersion: gateway.networking.k8s.io
      kind: ReferenceGrant
      metadata: {name: to-nothing, namespace: "${ns.shop}"}
      spec:
        from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: "${ns.apps}"}]
        to: []
    expect: {message: {contains: spec.to}}
  - delete: ../../fixtures/resources/cross-namespace.yaml
  - get: ReferenceGrant/gateways
    expect: {absent: true}
