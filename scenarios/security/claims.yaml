name: a token's claims decide who is authorized
needs: [SecurityPolicyLocalJWKS]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/claims.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    token: {claims: {groups: [staff, admins]}}
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    token: {claims: {groups: [staff]}}
    expect: {status: 403, backend: {absent: true}}
