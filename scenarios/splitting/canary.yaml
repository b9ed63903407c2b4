name: a canary gets a tenth and those who ask, and then everything
backends:
  stable: {protocol: http}
  canary: {protocol: http}
steps:
  - apply: [../../fixtures/splitting/canary.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    expect: {split: {stable: 90, canary: 10}}
  - http: GET http://web.test/
    headers: {X-Canary: always}
    expect: {split: {canary: 100}}
  - apply: ../../fixtures/splitting/canary-promoted.yaml
  - http: GET http://web.test/
    expect: {split: {stable: 0, canary: 100}}
