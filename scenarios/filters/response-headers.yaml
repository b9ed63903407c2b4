name: response headers are set, added and removed
needs: [HTTPRouteResponseHeaderModification]
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/filters/response-headers.yaml, ../../fixtures/common/http-gateway.yaml]
  # X-Echo-Set-Header tells the backend which headers to answer with.
  - http: GET http://web.test/changed
    headers: {X-Echo-Set-Header: "X-Set:backend,X-Add:backend,X-Remove:backend"}
    expect:
      headers: {X-Set: gateway, X-Add: "backend,gateway", X-Remove: {absent: true}}
  - http: GET http://web.test/plain
    headers: {X-Echo-Set-Header: "X-Set:backend,X-Remove:backend"}
    expect:
      headers: {X-Set: backend, X-Add: {absent: true}, X-Remove: backend}
