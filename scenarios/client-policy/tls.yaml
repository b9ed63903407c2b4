name: a client gets only the allowed TLS versions and protocols
needs: [ClientTrafficPolicy]
backends:
  web: {protocol: http}
certificates:
  edge-cert: {hosts: [web.test]}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/client-policy/tls.yaml
      - ../../fixtures/common/https-gateway.yaml
  - http: GET https://web.test/
    alpn: [h2, http/1.1]
    expect: {status: 200, backend: web, tlsVersion: 1.3, alpn: http/1.1}
  - http: GET https://web.test/
    tlsVersion: 1.2
    expect: {refused: true}
