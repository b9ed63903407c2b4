name: subjectAltNames are checked in place of the host name
needs: [BackendTLSPolicy, BackendTLSPolicySANValidation]
backends:
  right: {protocol: https, hostname: inner.test}
  wrong: {protocol: https, hostname: inner.test}
steps:
  - apply:
      - ../../fixtures/backend-tls/hostname-san.yaml
      - ../../fixtures/backend-tls/routes.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://right.test/
    expect: {status: 200, backend: right, received: {sni: sni-only.test}}
  - http: GET http://wrong.test/
    expect: {status: 503}
