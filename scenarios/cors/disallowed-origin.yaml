name: another origin is not allowed
needs: [HTTPRouteCORS]
backends:
  api: {protocol: http}
steps:
  - apply: [../../fixtures/cors/one-origin.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://api.test/shared
    headers: {Origin: "https://app.test"}
    expect:
      headers: {Access-Control-Allow-Origin: "https://app.test"}
  # It is the browser that withholds the reply, so the request still reaches the backend.
  - http: GET http://api.test/shared
    headers: {Origin: "https://other.test"}
    expect:
      backend: api
      headers: {Access-Control-Allow-Origin: {absent: true}}
  - http: OPTIONS http://api.test/shared
    headers: {Origin: "https://app.test.other.test", Access-Control-Request-Method: PUT}
    expect:
      status: {oneOf: [200, 204, 403]}
      headers: {Access-Control-Allow-Origin: {absent: true}}
