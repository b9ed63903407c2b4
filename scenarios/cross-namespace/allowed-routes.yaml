name: allowedRoutes admits one namespace and not another
backends:
  team: {protocol: http, namespace: team}
steps:
  - apply: ../../fixtures/cross-namespace/allowed-routes.yaml
  - http: GET http://team.test/
    expect: {status: 200, backend: team}
  - http: GET http://stranger.test/
    expect: {status: 404}
  - status: HTTPRoute/stranger
    expect:
      Accepted: {status: false, reason: NotAllowedByListeners}
