name: one request reaches a backend through Envoy
backends:
  backend: {protocol: http}
steps:
  - apply: route.yaml
  - http: GET http://www.example.test/
    expect: {status: 200, backend: backend}
