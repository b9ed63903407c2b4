name: TLSRoute
needs: [TLSRoute]
steps:
  - apply: ../../fixtures/resources/tls-route.yaml
  - get: TLSRoute/vault
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        hostnames: [vault.test]
        rules: [{backendRefs: [{kind: Service, name: vault, weight: 1}]}]
  - apply:
      apiVersion: gateway.networking.k8s.io
      kind: TLSRoute
      metadata: {name: vault}
      spec:
        parentRefs: [{name: edge}]
        hostnames: [vault.test, "*.vault.test"]
        rules:
          - backendRefs: [{name: vault, port: 443}]
  - get: TLSRoute/vault
    expect:
      metadata: {generation: 2}
      spec: {hostnames: [vault.test, "*.vault.test"]}
  - reject:
      apiVersion: gateway.networking.k8s.io
      kind: TLSRoute
      metadata: {name: portless}
      spec:
        hostnames: [vault.test]
        rules:
          - backendRefs: [{name: vault}]
    expect: {message: {contains: Must have port for Service reference}}
  - delete: TLSRoute/vault
  - get: TLSRoute/vault
    expect: {absent: true}
