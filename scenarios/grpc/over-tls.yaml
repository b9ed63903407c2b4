name: gRPC works over TLS
needs: [GRPCRoute]
backends:
  echo: {protocol: grpc}
certificates:
  edge-cert: {hosts: [rpc.test]}
steps:
  - apply: [../../fixtures/grpc/one-method.yaml, ../../fixtures/common/https-gateway.yaml]
  - grpc: grpcs://rpc.test:443/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    expect: {code: OK, backend: echo, certificateFrom: edge-cert}
  - grpc: grpcs://rpc.test:443/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/EchoTwo
    expect: {code: UNIMPLEMENTED}
