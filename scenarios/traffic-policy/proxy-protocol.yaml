name: the backend is told the client's address by the PROXY protocol
needs: [BackendTrafficPolicy, StandInServers]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/traffic-policy/proxy-protocol.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    expect: {status: 200, backend: web, received: {headers: {X-Gatelab-Proxy-Protocol: V2 127.0.0.1}}}
