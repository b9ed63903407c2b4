name: a client needs a certificate from the Gateway's authority
needs: [GatewayFrontendClientCertificateValidation]
backends:
  web: {protocol: http}
certificates:
  edge-cert: {hosts: [web.test]}
  staff: {client: true, ca: staff-ca}
  stranger: {client: true, ca: other-ca}
steps:
  - apply: [../../fixtures/common/web-route.yaml, ../../fixtures/tls/client-certificates.yaml]
  - http: GET https://web.test/
    clientCertificate: staff
    expect: {status: 200, backend: web}
  - http: GET https://web.test/
    expect: {refused: true}
  - http: GET https://web.test/
    clientCertificate: stranger
    expect: {refused: true}
