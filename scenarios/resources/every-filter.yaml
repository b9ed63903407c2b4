name: an HTTPRoute with every filter
needs: [HTTPRouteCORS, HTTPRouteRequestPercentageMirror]
steps:
  - apply: ../../fixtures/resources/every-filter.yaml
  - get: HTTPRoute/filtered
    expect:
      spec:
        rules:
          - filters:
              - requestHeaderModifier: {set: [{name: X-Stage}], add: [{name: X-Via}], remove: [X-Debug]}
              - responseHeaderModifier: {remove: [Server]}
              - urlRewrite: {hostname: inner.test, path: {replacePrefixMatch: /v2}}
              - requestMirror: {backendRef: {kind: Service}, fraction: {numerator: 5, denominator: 100}}
              - cors: {allowOrigins: ["https://app.test"], maxAge: 5}
              - extensionRef: {kind: Throttle}
          - filters:
              - requestRedirect: {hostname: www.test, statusCode: 302}
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: filtered}
      spec:
        parentRefs: [{name: edge}]
        rules:
          - backendRefs: [{name: api, port: 80}]
  - get: HTTPRoute/filtered
    expect:
      spec: {rules: [{filters: {absent: true}}]}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: mislabelled}
      spec:
        rules:
          - filters:
              - type: URLRewrite
                requestRedirect: {hostname: www.test}
    expect: {message: {contains: filter.urlRewrite must be specified}}
  - delete: HTTPRoute/filtered
  - get: HTTPRoute/filtered
    expect: {absent: true}
