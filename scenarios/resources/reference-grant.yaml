name: ReferenceGrant
needs: [ReferenceGrant]
steps:
  - apply: ../../fixtures/resources/reference-grant.yaml
  # A grant has no defaults: with no name, it opens every Service.
  - get: ReferenceGrant/routes
    namespace: shop
    expect:
      metadata: {namespace: "${ns.shop}", generation: 1}
      spec:
        from: [{kind: HTTPRoute, namespace: "${ns}"}]
        to: [{kind: Service, name: {absent: true}}]
  - apply:
      apiVersion: gateway.networking.k8s.io
      kind: ReferenceGrant
      metadata: {name: routes, namespace: "${ns.shop}"}
      spec:
        from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: "${ns}"}]
        to: [{group: "", kind: Service, name: cart}]
  - get: ReferenceGrant/routes
    expect:
      metadata: {generation: 2}
      spec: {to: [{name: cart}]}
  - reject:
      apiVersion: gateway.networking.k8s.io
      kind: ReferenceGrant
      metadata: {name: from-anywhere, namespace: "${ns.shop}"}
      spec:
        from: [{group: gateway.networking.k8s.io, kind: HTTPRoute}]
        to: [{group: "", kind: Service}]
    expect: {message: {contains: "spec.from[0].namespace"}}
  - delete: ReferenceGrant/routes
  - get: ReferenceGrant/routes
    expect: {absent: true}
