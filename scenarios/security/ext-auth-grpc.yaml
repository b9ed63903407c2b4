name: a gRPC authorizer allows and denies, and can fail open
needs: [SecurityPolicy]
backends:
  web: {protocol: http}
  checker: {protocol: grpc, behavior: {addHeaders: {X-User: ann}}}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/ext-auth-grpc.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/orders
    expect: {status: 200, backend: web, received: {headers: {X-User: ann}}}
  - configure: checker
    behavior: {authorizer: deny}
  - http: GET http://web.test/orders
    headers: {X-Tenant: blue}
    expect: {status: 403, backend: {absent: true}, body: {matches: '"path":"/orders".*"x-tenant":"blue"'}}
  - configure: checker
    behavior: {authorizer: down}
  - http: GET http://web.test/orders
    expect: {status: 200, backend: web, received: {headers: {X-User: {absent: true}}}}
