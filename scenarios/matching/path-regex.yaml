name: a regular expression must match the whole path
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/matching/path-regex.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/orders/42
    expect: {backend: web}
  - http: GET http://web.test/orders/new
    expect: {status: 404}
  - http: GET http://web.test/orders/42/items
    expect: {status: 404}
