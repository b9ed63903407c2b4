name: slashes are left as they are, and escaped ones are refused
needs: [ClientTrafficPolicy]
backends:
  web: {protocol: http, plainPaths: true}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/client-policy/paths.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/a///b
    expect: {status: 200, backend: web, received: {path: /a///b}}
  - http: GET http://web.test/a%2Fb
    expect: {status: 400, backend: {absent: true}}
