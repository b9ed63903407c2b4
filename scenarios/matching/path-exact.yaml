name: an exact path matches only itself
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/matching/path-exact.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/login?next=home
    expect: {backend: web, received: {path: "/login?next=home"}}
  - http: GET http://web.test/login/
    expect: {status: 404}
  - http: GET http://web.test/Login
    expect: {status: 404}
