name: a multi-tenant set-up
steps:
  - apply: ../../fixtures/resources/multi-tenant.yaml
  - get: Gateway/shared
    expect:
      spec.listeners[0].allowedRoutes:
        kinds: [{group: gateway.networking.k8s.io, kind: HTTPRoute}]
        namespaces: {selector: {matchLabels: {tenant: red}}}
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: site, namespace: "${ns.red}"}
      spec:
        parentRefs: [{name: shared, namespace: "${ns}", sectionName: red}]
        hostnames: [shop.red.test]
  - get: HTTPRoute/site
    namespace: red
    expect: {spec: {hostnames: [shop.red.test]}}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: greedy, namespace: "${ns.blue}"}
      spec:
        hostnames: ["*"]
    expect: {message: {contains: "spec.hostnames[0]"}}
  - delete: HTTPRoute/site
    namespace: red
  - get: HTTPRoute/site
    namespace: red
    expect: {absent: true}
  # The other tenant's route of the same name is untouched.
  - get: HTTPRoute/site
    namespace: blue
    expect:
      metadata: {generation: 1}
      spec: {hostnames: [www.blue.test], rules: [{matches: [{path: {value: /}}]}]}
