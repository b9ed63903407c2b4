name: only a good token gets past JWT authentication
needs: [SecurityPolicyRemoteJWKSBackend]
backends:
  web: {protocol: http}
  issuer: {protocol: http, behavior: {jwksPaths: [/keys]}}
steps:
  - apply:
      - ../../fixtures/common/web-route.yaml
      - ../../fixtures/security/jwt.yaml
      - ../../fixtures/common/http-gateway.yaml
  - http: GET http://web.test/
    token: {claims: {iss: "https://id.test", aud: web, sub: ann}}
    expect: {status: 200, backend: web, received: {headers: {X-User: ann}}}
  - http: GET http://web.test/
    expect: {status: 401, backend: {absent: true}}
  - http: GET http://web.test/
    token: {claims: {iss: "https://id.test", aud: web}, forged: true}
    expect: {status: 401, body: {contains: verification fails}}
  - http: GET http://web.test/
    token: {claims: {iss: "https://id.test", aud: web, exp: 1000000000}}
    expect: {status: 401, body: {contains: expired}}
  - http: GET http://web.test/
    token: {claims: {iss: "https://other.test", aud: web}}
    expect: {status: 401, body: {contains: issuer}}
  - http: GET http://web.test/
    token: {claims: {iss: "https://id.test", aud: other}}
    expect: {status: 403, body: {contains: Audiences}}
