name: only the listed status gets another body
needs: [BackendTrafficPolicy]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/traffic-policy/response-override.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    respond: {status: 503}
    expect: {status: 503, body: back soon}
  - http: GET http://web.test/
    respond: {status: 500}
    expect: {status: 500, body: ""}
