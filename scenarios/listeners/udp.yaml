name: the port picks a UDPRoute, and one without a listener is refused
needs: [UDPRoute]
backends:
  names: {protocol: udp, port: 53}
steps:
  - apply:
      - ../../fixtures/listeners/udp.yaml
  - udp: edge.test:53
    expect: {backend: names}
  - udp: edge.test:54
    expect: {refused: true}
