name: Gateway
needs: [Gateway]
steps:
  - apply: ../../fixtures/resources/gateway.yaml
  - get: Gateway/edge
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        listeners:
          - {name: http, port: 80, allowedRoutes: {namespaces: {from: Same}}}
          - name: https
            tls: {mode: Terminate, certificateRefs: [{group: "", kind: Secret, name: edge-cert}]}
  - apply:
      apiVersion: gateway.networking.k8s.io/v1
      kind: Gateway
      metadata: {name: edge}
      spec:
        gatewayClassName: unmanaged
        listeners:
          - {name: http, protocol: HTTP, port: 8080}
  - get: Gateway/edge
    expect:
      metadata: {generation: 2}
      spec: {listeners: [{name: http, port: 8080}]}
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: Gateway
      metadata: {name: twice}
      spec:
        gatewayClassName: unmanaged
        listeners:
          - {name: one, protocol: HTTP, port: 80}
          - {name: two, protocol: HTTP, port: 80}
    expect: {message: {contains: must be unique for each listener}}
  - delete: Gateway/edge
  - get: Gateway/edge
    expect: {absent: true}
