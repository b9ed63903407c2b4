name: retries stop at the limit
needs: [HTTPRouteRetry]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/resilience/retry.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/retry/twice
    respond: {failFirst: 2, status: 500}
    expect: {status: 200, backend: web, attempts: 3}
  - http: GET http://web.test/retry/twice
    respond: {failFirst: 3, status: 500}
    expect: {status: 500, attempts: 3}
