name: weights split requests 70 to 30, and weight 0 gets none
backends:
  blue: {protocol: http}
  green: {protocol: http}
  retired: {protocol: http}
steps:
  - apply: [../../fixtures/splitting/weights.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    expect: {status: 200, split: {blue: 70, green: 30, retired: 0}}
