name: a cookie keeps a client on one server
needs: [HTTPRouteSessionPersistence]
backends:
  web: {protocol: http, replicas: 3}
steps:
  - apply: [../../fixtures/persistence/cookie.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    session: {cookie: visit}
    expect: {backend: web, sticky: true}
  - http: GET http://web.test/
    expect: {backend: web, sticky: false}
