name: a permanent cookie has a lifetime, and a session cookie has none
needs: [HTTPRouteSessionPersistence]
backends:
  web: {protocol: http, replicas: 2}
steps:
  - apply: [../../fixtures/persistence/cookie-lifetime.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/permanent
    session: {cookie: kept}
    expect:
      sticky: true
      headers: {Set-Cookie: {matches: "^kept=.*; Max-Age=3600(;|$)"}}
  - http: GET http://web.test/session
    expect:
      headers: {Set-Cookie: {matches: "^brief=[^;]+(; (Path=[^;]*|HttpOnly|Secure|SameSite=[^;]*))*$"}}
