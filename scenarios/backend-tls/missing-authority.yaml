name: a policy whose authority is missing fails its requests
needs: [BackendTLSPolicyMissingCA]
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
  # With its authority gone, a policy must not fall back to plain text or to trusting anyone.
  - delete: ConfigMap/private-ca
  - status: BackendTLSPolicy/right
    expect:
      Accepted: {status: false, reason: NoValidCACertificate}
  - http: GET http://right.test/
    expect: {status: 500}
