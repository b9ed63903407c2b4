name: a rewrite replaces the host
needs: [HTTPRouteHostRewrite]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/filters/rewrite-host.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/assets/logo.png
    expect: {received: {host: storage.test, path: /assets/logo.png}}
  - http: GET http://web.test/home
    expect: {received: {host: web.test}}
