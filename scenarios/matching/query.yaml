name: a query parameter must have its value
needs: [HTTPRouteQueryParamMatching]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/matching/query.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/?page=2&view=beta
    expect: {backend: web}
  - http: GET http://web.test/?view=classic
    expect: {status: 404}
  - http: GET http://web.test/
    expect: {status: 404}
