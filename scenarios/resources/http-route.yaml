name: HTTPRoute
needs: [HTTPRoute]
steps:
  - apply: ../../fixtures/resources/http-route.yaml
  - get: HTTPRoute/web
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        parentRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
        hostnames: [web.test]
        rules:
          - matches: [{path: {type: PathPrefix, value: /}}]
            backendRefs: [{group: "", kind: Service, name: web, weight: 1}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: web}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - matches: [{path: {type: Exact, value: /health}}]
            backendRefs: [{name: web, port: 8080}]
  - get: HTTPRoute/web
    expect:
      metadata: {generation: 2}
      spec:
        hostnames: {absent: true}
        rules: [{matches: [{path: {type: Exact, value: /health}}], backendRefs: [{port: 8080}]}]
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: relative}
      spec:
        rules:
          - matches: [{path: {value: health}}]
    expect: {message: {contains: must be an absolute path}}
  - delete: HTTPRoute/web
  - get: HTTPRoute/web
    expect: {absent: true}
