name: tenants share a Gateway, and cannot take each other's host
backends:
  red-site: {service: site, namespace: red}
  blue-site: {service: site, namespace: blue}
steps:
  - apply: ../../fixtures/listeners/tenants.yaml
  - http: GET http://blue.test/
    expect: {backend: blue-site}
  - http: GET http://red.test/login
    expect: {backend: red-site}
  - status: HTTPRoute/intruder
    listener: red
    expect:
      Accepted: {status: false, reason: NotAllowedByListeners}
