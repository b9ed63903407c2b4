name: the backend's certificate must come from the policy's authority
needs: [BackendTLSPolicy]
backends:
  right: {protocol: https, hostname: inner.test, ca: private-ca}
  wrong: {protocol: https, hostname: inner.test, ca: private-ca}
steps:
  - apply:
      - ../../fixtures/backend-tls/authority.yaml
      - ../../fixtures/backend-tls/routes.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://right.test/
    expect: {status: 200, backend: right}
  - http: GET http://wrong.test/
    expect: {status: 503}
