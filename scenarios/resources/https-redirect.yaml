name: an HTTPS redirect set-up
steps:
  - apply: [../../fixtures/resources/gateway.yaml, ../../fixtures/resources/https-redirect.yaml]
  - get: HTTPRoute/upgrade
    expect:
      spec.parentRefs: [{sectionName: http}]
      spec.rules[0].filters: [{requestRedirect: {scheme: https, statusCode: 302}}]
  - get: HTTPRoute/web
    expect:
      spec.parentRefs: [{sectionName: https}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: upgrade}
      spec:
        parentRefs: [{name: edge, sectionName: http}]
        rules:
          - filters:
              - type: RequestRedirect
                requestRedirect: {scheme: https, statusCode: 301}
  - get: HTTPRoute/upgrade
    expect:
      spec.rules[0].filters[0].requestRedirect.statusCode: 301
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: both}
      spec:
        rules:
          - filters:
              - type: RequestRedirect
                requestRedirect: {scheme: https}
            backendRefs: [{name: web, port: 80}]
    expect: {message: {contains: must not be used together with backendRefs}}
  - delete: [../../fixtures/resources/https-redirect.yaml, Gateway/edge]
  - get: HTTPRoute/upgrade
    expect: {absent: true}
