name: the gateway ends TLS and speaks plain HTTP to the backend
backends:
  web: {protocol: http}
certificates:
  edge-cert: {hosts: [web.test]}
steps:
  - apply: [../../fixtures/common/web-route.yaml, ../../fixtures/common/https-gateway.yaml]
  - http: GET https://web.test/
    expect:
      backend: web
      certificateFrom: edge-cert
      received: {sni: {absent: true}, headers: {X-Forwarded-Proto: https}}
  - http: GET http://web.test:443/
    expect: {refused: true}
