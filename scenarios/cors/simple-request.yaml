name: a simple request reaches the backend and gains CORS headers
needs: [HTTPRouteCORS]
backends:
  api: {protocol: http}
steps:
  - apply: [../../fixtures/cors/one-origin.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://api.test/shared
    headers: {Origin: "https://app.test"}
    expect:
      status: 200
      backend: api
      headers:
        Access-Control-Allow-Origin: https://app.test
        Access-Control-Expose-Headers: X-Total
        Access-Control-Allow-Credentials: {absent: true}
  - http: GET http://api.test/shared
    expect:
      backend: api
      headers: {Access-Control-Allow-Origin: {absent: true}}
