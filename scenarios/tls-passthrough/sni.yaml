name: the server name picks the backend
needs: [TLSRoute]
backends:
  vault: {protocol: tls, hostname: vault.test}
  ledger: {protocol: tls, hostname: "*.ledger.test"}
steps:
  - apply:
      - ../../fixtures/tls-passthrough/vault.yaml
      - ../../fixtures/tls-passthrough/ledger.yaml
      - ../../fixtures/tls-passthrough/gateway.yaml
  - tls: vault.test:443
    expect: {backend: vault, certificateFrom: vault}
  - tls: eu.ledger.test:443
    expect: {backend: ledger, certificateFrom: ledger, received: {sni: eu.ledger.test}}
