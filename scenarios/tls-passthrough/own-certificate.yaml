name: the client sees the backend's own certificate
needs: [TLSRoute]
backends:
  vault: {protocol: https, hostname: vault.test}
steps:
  - apply: [../../fixtures/tls-passthrough/vault.yaml, ../../fixtures/tls-passthrough/gateway.yaml]
  - status: TLSRoute/vault
    expect: {Accepted: true, ResolvedRefs: true}
  # A gateway that could read the request would have added a request id.
  - http: GET https://vault.test/keys
    expect:
      backend: vault
      certificateFrom: vault
      received: {sni: vault.test, path: /keys, headers: {X-Request-Id: {absent: true}}}
