name: the gateway answers a preflight by itself
needs: [HTTPRouteCORS]
backends:
  api: {protocol: http}
steps:
  - apply: [../../fixtures/cors/one-origin.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: OPTIONS http://api.test/shared
    headers: {Origin: "https://app.test", Access-Control-Request-Method: PUT, Access-Control-Request-Headers: X-Token}
    expect:
      status: {oneOf: [200, 204]}
      backend: {absent: true}
      headers:
        Access-Control-Allow-Origin: https://app.test
        Access-Control-Allow-Methods: {matches: "^GET, ?PUT$"}
        Access-Control-Allow-Headers: X-Token
        Access-Control-Max-Age: 600
  # A rule without the filter hands the preflight to its backend.
  - http: OPTIONS http://api.test/private
    headers: {Origin: "https://app.test", Access-Control-Request-Method: PUT}
    expect:
      backend: api
      headers: {Access-Control-Allow-Origin: {absent: true}}
