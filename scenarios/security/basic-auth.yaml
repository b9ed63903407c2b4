name: basic authentication takes only the right password
needs: [SecurityPolicy]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/basic-auth.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    headers: {Authorization: Basic YW5uOm1hZGUtdXA=}
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    headers: {Authorization: Basic YW5uOndyb25n}
    expect: {status: 401, backend: {absent: true}}
  - http: GET http://web.test/
    expect: {status: 401, backend: {absent: true}}
