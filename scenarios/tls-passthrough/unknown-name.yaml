name: an unknown server name is refused
needs: [TLSRoute]
backends:
  vault: {protocol: tls, hostname: vault.test}
steps:
  - apply: [../../fixtures/tls-passthrough/vault.yaml, ../../fixtures/tls-passthrough/gateway.yaml]
  - tls: vault.test:443
    expect: {backend: vault}
  - tls: unknown.test:443
    expect: {refused: true}
