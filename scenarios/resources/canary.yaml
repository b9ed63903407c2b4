name: a canary set-up
steps:
  - apply: [../../fixtures/resources/gateway.yaml, ../../fixtures/resources/canary.yaml]
  - get: HTTPRoute/web
    expect:
      spec:
        rules:
          - matches: [{path: {value: /}, headers: [{type: Exact, name: X-Canary}]}]
            backendRefs: [{name: canary, weight: 1}]
          - backendRefs: [{name: stable, weight: 90}, {name: canary, weight: 10}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: web}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - backendRefs:
              - {name: stable, port: 80, weight: 0}
              - {name: canary, port: 80, weight: 100}
  # A weight of zero must not be taken for a missing one and become 1.
  - get: HTTPRoute/web
    expect:
      spec.rules: [{backendRefs: [{weight: 0}, {weight: 100}]}]
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: negative}
      spec:
        rules:
          - backendRefs: [{name: stable, port: 80, weight: -10}]
    expect: {message: {matches: "weight.*greater than or equal to 0"}}
  - delete: [HTTPRoute/web, Gateway/edge]
  - get: HTTPRoute/web
    expect: {absent: true}
