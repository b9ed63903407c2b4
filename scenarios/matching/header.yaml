name: every header of a match must fit
backends:
  web: {protocol: http}
steps:
  - apply: [../../fixtures/matching/header.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    headers: {x-plan: gold, x-region: eu-west}
    expect: {backend: web}
  - http: GET http://web.test/
    headers: {X-Plan: gold}
    expect: {status: 404}
  - http: GET http://web.test/
    headers: {X-Plan: Gold, X-Region: eu-west}
    expect: {status: 404}
