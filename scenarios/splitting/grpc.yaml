name: gRPC calls split 80 to 20, unless they opt out of the canary
needs: [GRPCRoute]
backends:
  stable: {protocol: grpc}
  canary: {protocol: grpc}
steps:
  - apply: [../../fixtures/splitting/grpc.yaml, ../../fixtures/common/http-gateway.yaml]
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    expect: {code: OK, split: {stable: 80, canary: 20}}
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    headers: {x-canary: never}
    expect: {code: OK, split: {stable: 100, canary: 0}}
