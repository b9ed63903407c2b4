name: a prefix matches whole path segments
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/matching/path-prefix.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/docs
    expect: {backend: web}
  - http: GET http://web.test/docs/install/linux
    expect: {backend: web}
  - http: GET http://web.test/docsearch
    expect: {status: 404}
