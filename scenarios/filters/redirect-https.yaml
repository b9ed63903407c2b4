name: HTTP is redirected to HTTPS
needs: [HTTPRouteSchemeRedirect]
backends:
  web: {protocol: http}
certificates:
  edge-cert: {hosts: [web.test]}
steps:
  - apply: ../../fixtures/filters/redirect-https.yaml
  - http: GET http://web.test/cart?item=7
    expect:
      status: 301
      headers: {Location: "https://web.test/cart?item=7"}
  - http: GET https://web.test/cart?item=7
    expect: {status: 200, backend: web, headers: {Location: {absent: true}}}
