name: the backend's certificate must have the policy's URI
needs: [BackendTLSPolicy, BackendTLSPolicySANValidation]
backends:
  right: {protocol: https, sans: [inner.test, "spiffe://shop.test/cart"]}
  wrong: {protocol: https, sans: [inner.test, "spiffe://shop.test/cart"]}
steps:
  - apply:
      - ../../fixtures/backend-tls/uri-san.yaml
      - ../../fixtures/backend-tls/routes.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://right.test/
    expect: {status: 200, backend: right}
  - http: GET http://wrong.test/
    expect: {status: 503}
