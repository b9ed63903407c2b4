name: the PROXY protocol gives the address by which a client is authorized
needs: [ClientTrafficPolicy, SecurityPolicy]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/client-policy/client-address.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    proxyProtocol: 192.0.2.127
    expect: {status: 200, backend: web, received: {headers: {X-Forwarded-For: 192.0.2.127}}}
  - http: GET http://web.test/
    proxyProtocol: 192.0.2.128
    expect: {status: 403, backend: {absent: true}}
  - http: GET http://web.test/
    expect: {refused: true}
