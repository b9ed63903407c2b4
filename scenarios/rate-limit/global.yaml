name: a global limit counts each user apart
needs: [BackendTrafficPolicy]
controller: {rateLimit: {}}
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/rate-limit/global.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    headers: {X-User: ann}
    requests: 2
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    headers: {X-User: ann}
    expect: {status: 429, backend: {absent: true}}
  - http: GET http://web.test/
    headers: {X-User: bob}
    expect: {status: 200, backend: web, headers: {X-RateLimit-Remaining: 1}}
  - http: GET http://web.test/
    requests: 5
    expect: {status: 200, backend: web}
