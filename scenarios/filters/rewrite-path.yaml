name: a rewrite replaces a prefix or the whole path
needs: [HTTPRoutePathRewrite]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/filters/rewrite-path.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/api/v1/users?page=2
    expect: {status: 200, received: {path: "/users?page=2"}}
  - http: GET http://web.test/app/settings
    expect: {status: 200, received: {path: /index.html}}
  - http: GET http://web.test/api/v10
    expect: {status: 200, received: {path: /api/v10}}
