name: the backend's certificate must have the policy's host name
needs: [BackendTLSPolicy]
backends:
  right: {protocol: https, hostname: inner.test}
  wrong: {protocol: https, hostname: inner.test}
steps:
  - apply:
      - ../../fixtures/backend-tls/hostname.yaml
      - ../../fixtures/backend-tls/routes.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://right.test/
    expect: {status: 200, backend: right, received: {sni: inner.test}}
  - http: GET http://wrong.test/
    expect: {status: 503}
  - status: BackendTLSPolicy/right
    expect: {Accepted: true}
