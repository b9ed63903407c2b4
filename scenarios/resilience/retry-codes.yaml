name: only the listed status codes are retried
needs: [HTTPRouteRetry]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/resilience/retry.yaml, ../../fixtures/common/http-gateway.yaml]
  # 503 would prove less: Envoy Gateway retries it without being asked to.
  - http: GET http://web.test/retry/twice
    respond: {failFirst: 1, status: 502}
    expect: {status: 200, attempts: 2}
  - http: GET http://web.test/retry/twice
    respond: {failFirst: 1, status: 501}
    expect: {status: 501, attempts: 1}
  - http: GET http://web.test/retry/never
    respond: {failFirst: 1, status: 502}
    expect: {status: 502, attempts: 1}
