name: mirrors get a copy, and the client hears only the backend
needs: [HTTPRouteRequestMirror, HTTPRouteRequestMultipleMirrors]
backends:
  web: {protocol: http}
  shadow: {protocol: http}
  audit: {protocol: http}
steps:
  - apply: [../../fixtures/filters/mirror.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/orders
    expect: {backend: web, mirroredTo: [shadow, audit]}
  - http: GET http://web.test/home
    expect: {backend: web, notMirroredTo: [shadow]}
