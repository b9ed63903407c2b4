name: request headers are set, added and removed
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/filters/request-headers.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/changed
    headers: {X-Set: client, X-Add: client, X-Remove: client}
    expect:
      received:
        headers: {X-Set: gateway, X-Add: "client,gateway", X-Remove: {absent: true}}
  - http: GET http://web.test/plain
    headers: {X-Set: client, X-Remove: client}
    expect:
      received:
        headers: {X-Set: client, X-Add: {absent: true}, X-Remove: client}
