name: an HTTP authorizer allows, denies and redirects, and fails closed
needs: [SecurityPolicy]
backends:
  web: {protocol: http}
  checker: {protocol: http, behavior: {addHeaders: {X-User: ann, X-Private: "1"}}}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/ext-auth-http.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/orders
    expect: {status: 200, backend: web, received: {headers: {X-User: ann, X-Private: {absent: true}}}}
  - configure: checker
    behavior: {authorizer: deny}
  - http: GET http://web.test/orders
    expect: {status: 403, backend: {absent: true}, body: {contains: '"path":"/verify/orders"'}}
  - configure: checker
    behavior: {authorizer: redirect}
  - http: GET http://web.test/orders
    expect: {status: 302, backend: {absent: true}}
  - configure: checker
    behavior: {authorizer: down}
  - http: GET http://web.test/orders
    expect: {status: 403, backend: {absent: true}}
