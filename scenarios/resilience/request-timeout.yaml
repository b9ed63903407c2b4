name: each rule has its own request timeout
needs: [HTTPRouteRequestTimeout]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/resilience/request-timeout.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/hasty
    respond: {delay: 2s}
    expect: {status: 504, took: {min: 250ms, max: 1500ms}}
  - http: GET http://web.test/patient
    respond: {delay: 500ms}
    expect: {status: 200, backend: web, took: {min: 500ms}}
