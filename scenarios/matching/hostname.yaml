name: an exact host name beats a wildcard
backends:
  tenants: {protocol: http}
  admin: {protocol: http}
steps:
  - apply: [../../fixtures/matching/hostname.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://admin.shop.test/
    expect: {backend: admin}
  - http: GET http://eu.acme.shop.test/
    expect: {backend: tenants, received: {host: eu.acme.shop.test}}
  - http: GET http://shop.test/
    expect: {status: 404}
