name: BackendTLSPolicy
needs: [BackendTLSPolicy, BackendTLSPolicySANValidation]
steps:
  - apply: ../../fixtures/resources/backend-tls-policy.yaml
  # The system's authorities must not be trusted by default.
  - get: BackendTLSPolicy/vault
    expect:
      metadata: {namespace: "${ns}", generation: 1}
      spec:
        targetRefs: [{name: vault, sectionName: {absent: true}}]
        validation: {hostname: vault.test, wellKnownCACertificates: {absent: true}}
  - apply:
      apiVersion: gateway.networking.k8s.io
      kind: BackendTLSPolicy
      metadata: {name: vault}
      spec:
        targetRefs: [{group: "", kind: Service, name: vault}]
        validation:
          wellKnownCACertificates: System
          hostname: vault.test
          subjectAltNames: [{type: URI, uri: "spiffe://shop.test/vault"}]
  - get: BackendTLSPolicy/vault
    expect:
      metadata: {generation: 2}
      spec:
        validation: {caCertificateRefs: {absent: true}, subjectAltNames: [{uri: "spiffe://shop.test/vault"}]}
  - reject:
      apiVersion: gateway.networking.k8s.io
      kind: BackendTLSPolicy
      metadata: {name: trustless}
      spec:
        targetRefs: [{group: "", kind: Service, name: vault}]
        validation: {hostname: vault.test}
    expect: {message: {contains: must specify either CACertificateRefs or WellKnownCACertificates}}
  - delete: BackendTLSPolicy/vault
  - get: BackendTLSPolicy/vault
    expect: {absent: true}
