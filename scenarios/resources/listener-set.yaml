name: ListenerSet
needs: [ListenerSet]
steps:
  - apply: ../../fixtures/resources/listener-set.yaml
  - get: ListenerSet/extra
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        parentRef: {group: gateway.networking.k8s.io, kind: Gateway, name: edge}
        listeners: [{port: 8080, allowedRoutes: {namespaces: {from: Same}}}]
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: ListenerSet
      metadata: {name: extra}
      spec:
        parentRef: {name: edge}
        listeners:
          - {name: admin, protocol: HTTP, port: 8080}
          - {name: metrics, protocol: HTTP, port: 9090}
  - get: ListenerSet/extra
    expect:
      metadata: {generation: 2}
      spec: {listeners: [{name: admin}, {name: metrics, port: 9090}]}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: ListenerSet
      metadata: {name: named-tcp}
      spec:
        parentRef: {name: edge}
        listeners:
          - {name: database, protocol: TCP, port: 5432, hostname: db.test}
    expect: {message: {contains: hostname must not be specified}}
  - delete: ListenerSet/extra
  - get: ListenerSet/extra
    expect: {absent: true}
