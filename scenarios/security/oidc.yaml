name: an OIDC login leads to the backend, and a logout ends it
needs: [SecurityPolicy]
backends:
  web: {protocol: http}
  provider: {protocol: http, behavior: {tokenPaths: [/token]}}
certificates:
  edge-cert: {hosts: [web.test]}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/oidc.yaml
      - ../../fixtures/common/https-gateway.yaml
  - http: GET https://web.test/
    expect:
      status: 302
      headers: {Location: {matches: '^https://id\.test/authorize\?.*client_id=web'}}
  - http: GET https://web.test/orders
    login: {claims: {sub: ann}}
    expect: {status: 200, backend: web, received: {headers: {Authorization: {matches: "^Bearer "}}}}
  - http: GET https://web.test/logout
    login: {claims: {sub: ann}, path: /}
    expect: {status: 302, headers: {Set-Cookie: {matches: "OauthHMAC-[0-9a-f]+=deleted"}}}
