name: a header keeps a client on one server, if the gateway issued it
needs: [HTTPRouteSessionPersistence]
backends:
  web: {protocol: http, replicas: 3}
steps:
  - apply: [../../fixtures/persistence/header.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    session: {header: x-visit}
    expect: {backend: web, sticky: true}
  - http: GET http://web.test/
    headers: {x-visit: invented}
    expect: {backend: web, sticky: false}
