name: text is compressed for a client that asks
needs: [BackendTrafficPolicyCompression]
backends:
  web: {protocol: http}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/traffic-policy/compression.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    headers: {Accept-Encoding: gzip}
    respond: {bodyBytes: 10000, contentType: text/html}
    expect: {status: 200, backend: web, headers: {Content-Encoding: gzip}}
  - http: GET http://web.test/
    headers: {Accept-Encoding: gzip}
    respond: {bodyBytes: 10000, contentType: image/png}
    expect: {status: 200, backend: web, headers: {Content-Encoding: {absent: true}, Content-Length: 10000}}
  - http: GET http://web.test/
    expect: {status: 200, backend: web, headers: {Content-Encoding: {absent: true}}}
