name: an external processor sees headers and bodies both ways
needs: [EnvoyExtensionPolicy, StandInServers]
backends:
  web: {protocol: http}
  processor: {protocol: grpc}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/extensions/ext-proc.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: POST http://web.test/
    body: two apples
    expect:
      status: 200
      backend: web
      body: {contains: '"method": "POST"'}
      headers: {X-Gatelab-Ext-Proc: seen}
      received: {headers: {X-Gatelab-Ext-Proc: seen, X-Gatelab-Body-Bytes: 10}}
