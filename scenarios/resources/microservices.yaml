name: a set-up of microservices by path
steps:
  - apply: [../../fixtures/resources/gateway.yaml, ../../fixtures/resources/microservices.yaml]
  - get: HTTPRoute/users
    expect:
      spec.rules: [{matches: [{path: {type: PathPrefix, value: /users}}], filters: [{type: URLRewrite}]}]
  - get: HTTPRoute/orders
    expect:
      spec.rules: [{matches: [{method: GET}]}, {matches: [{method: {absent: true}}]}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: frontend}
      spec:
        parentRefs: [{name: edge}]
        hostnames: [api.test, www.test]
        rules:
          - backendRefs: [{name: frontend, port: 80}]
  - get: HTTPRoute/frontend
    expect:
      spec: {hostnames: {contains: www.test}, rules: [{matches: [{path: {value: /}}]}]}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: exact}
      spec:
        rules:
          - matches: [{path: {type: Exact, value: /users}}]
            filters:
              - type: URLRewrite
                urlRewrite:
                  path: {type: ReplacePrefixMatch, replacePrefixMatch: /}
    expect: {message: {contains: exactly one PathPrefix match}}
  - delete: HTTPRoute/users
  - get: HTTPRoute/users
    expect: {absent: true}
  - get: HTTPRoute/orders
    expect: {metadata: {generation: 1}}
