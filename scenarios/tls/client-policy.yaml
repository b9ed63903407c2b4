name: a ClientTrafficPolicy asks for a client certificate
backends:
  web: {protocol: http}
certificates:
  edge-cert: {hosts: [web.test]}
  staff: {client: true, ca: staff-ca}
  stranger: {client: true, ca: other-ca}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/tls/client-policy.yaml
      - ../../fixtures/common/https-gateway.yaml
  - status: ClientTrafficPolicy/staff-only
    expect: {Accepted: true}
  - http: GET https://web.test/
    clientCertificate: staff
    expect: {status: 200, backend: web}
  - http: GET https://web.test/
    expect: {refused: true}
  - http: GET https://web.test/
    clientCertificate: stranger
    expect: {refused: true}
