name: an allowed namespace brings its own listener and certificate, and another cannot
needs: [ListenerSet]
backends:
  team: {protocol: http, namespace: team}
certificates:
  team-cert: {hosts: [team.test], namespace: team}
steps:
  - apply: ../../fixtures/listeners/listener-set-namespaces.yaml
  - http: GET https://team.test/
    expect: {backend: team, certificateFrom: team-cert}
  - status: ListenerSet/stranger
    expect:
      Accepted: {status: false, reason: NotAllowed}
  - http: GET http://stranger.test:8080/
    expect: {refused: true}
