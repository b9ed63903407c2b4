name: an exact path beats a longer prefix, which beats a header
backends:
  general: {protocol: http}
  by-header: {protocol: http}
  longer: {protocol: http}
  exact: {protocol: http}
steps:
  - apply: [../../fixtures/matching/precedence.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/api/orders
    expect: {backend: exact}
  - http: GET http://web.test/api/orders/7
    headers: {X-Beta: 1}
    expect: {backend: longer}
  - http: GET http://web.test/api/users
    headers: {X-Beta: 1}
    expect: {backend: by-header}
  - http: GET http://web.test/api/users
    expect: {backend: general}
