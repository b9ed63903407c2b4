name: a wildcard allows subdomains, with credentials
needs: [HTTPRouteCORS]
backends:
  api: {protocol: http}
steps:
  - apply: [../../fixtures/cors/wildcard.yaml, ../../fixtures/common/http-gateway.yaml]
  # With credentials, a browser takes only the origin itself, never a wildcard.
  - http: GET http://api.test/
    headers: {Origin: "https://eu.app.test", Cookie: id=1}
    expect:
      backend: api
      headers: {Access-Control-Allow-Origin: "https://eu.app.test", Access-Control-Allow-Credentials: "true"}
  - http: GET http://api.test/
    headers: {Origin: "https://notapp.test", Cookie: id=1}
    expect:
      backend: api
      headers: {Access-Control-Allow-Origin: {absent: true}, Access-Control-Allow-Credentials: {absent: true}}
