name: an unmatched method or host is unimplemented
needs: [GRPCRoute]
backends:
  echo: {protocol: grpc}
steps:
  - apply: [../../fixtures/grpc/one-method.yaml, ../../fixtures/common/http-gateway.yaml]
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    expect: {code: OK, backend: echo}
  # The backend has EchoTwo, so this answer can only be the gateway's.
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/EchoTwo
    expect: {code: UNIMPLEMENTED}
  - grpc: other.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    expect: {code: UNIMPLEMENTED}
