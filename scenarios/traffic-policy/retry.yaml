name: a policy on the Gateway retries for its routes
needs: [BackendTrafficPolicy]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/traffic-policy/retry.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    respond: {failFirst: 2, status: 502}
    expect: {status: 200, backend: web, attempts: 3}
  - http: GET http://web.test/
    respond: {failFirst: 3, status: 502}
    expect: {status: 502, attempts: 3}
