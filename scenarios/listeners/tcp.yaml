name: the port picks a TCPRoute, and one without a route is refused
needs: [TCPRoute]
backends:
  database: {protocol: tcp, port: 5432}
  cache: {protocol: tcp, port: 6379}
steps:
  - apply: ../../fixtures/listeners/tcp.yaml
  - tcp: edge.test:5432
    expect: {backend: database}
  - tcp: edge.test:6379
    expect: {backend: cache}
  - tcp: edge.test:9000
    expect: {refused: true}
