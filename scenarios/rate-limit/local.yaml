name: a local limit counts only the requests that it selects
needs: [BackendTrafficPolicy]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/rate-limit/local.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    headers: {X-Plan: free}
    requests: 3
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    headers: {X-Plan: free}
    expect: {status: 429, backend: {absent: true}}
  - http: GET http://web.test/
    headers: {X-Plan: paid}
    requests: 5
    expect: {status: 200, backend: web}
