name: a backend in another namespace answers only while there is a grant
needs: [ReferenceGrant]
backends:
  cart: {protocol: http, namespace: shop}
steps:
  - apply: [../../fixtures/cross-namespace/cart-route.yaml, ../../fixtures/common/http-gateway.yaml]
  - status: HTTPRoute/cart
    expect:
      ResolvedRefs: {status: false, reason: RefNotPermitted}
  - http: GET http://shop.test/cart
    expect: {status: 500}
  - apply: ../../fixtures/cross-namespace/cart-grant.yaml
  - http: GET http://shop.test/cart
    expect: {status: 200, backend: cart}
  - delete: ReferenceGrant/cart
  - http: GET http://shop.test/cart
    expect: {status: 500}
