name: the service and the method pick the backend
needs: [GRPCRoute]
backends:
  general: {protocol: grpc}
  special: {protocol: grpc}
steps:
  - apply: [../../fixtures/grpc/methods.yaml, ../../fixtures/common/http-gateway.yaml]
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    expect: {code: OK, backend: general}
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/EchoTwo
    expect: {code: OK, backend: special}
