name: a ListenerSet adds a port, with routes of its own
needs: [ListenerSet]
backends:
  web: {protocol: http}
steps:
  - apply: ../../fixtures/listeners/listener-set.yaml
  - status: ListenerSet/extra
    expect: {Accepted: true}
  - http: GET http://web.test:8080/
    expect: {status: 200, backend: web}
  - http: GET http://web.test/
    expect: {status: 404}
