name: a backend timeout cuts off only a slow backend
needs: [HTTPRouteBackendTimeout]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/resilience/backend-timeout.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    respond: {delay: 2s}
    expect: {status: 504, took: {min: 250ms, max: 1500ms}}
