name: an external processor can refuse a request, and fails closed
needs: [EnvoyExtensionPolicy]
backends:
  web: {protocol: http}
  processor: {protocol: grpc, behavior: {authorizer: deny}}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/extensions/ext-proc-refusal.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/orders
    expect: {status: 403, backend: {absent: true}, body: {contains: '"path":"/orders"'}}
  - configure: processor
    behavior: {authorizer: down}
  - http: GET http://web.test/orders
    expect: {status: 500, backend: {absent: true}}
