name: a header picks the backend
needs: [GRPCRoute]
backends:
  stable: {protocol: grpc}
  canary: {protocol: grpc}
steps:
  - apply: [../../fixtures/grpc/headers.yaml, ../../fixtures/common/http-gateway.yaml]
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    headers: {x-track: canary}
    expect: {code: OK, backend: canary, received: {headers: {x-track: canary}}}
  - grpc: rpc.test:80/gateway_api_conformance.echo_basic.grpcecho.GrpcEcho/Echo
    headers: {x-track: other}
    expect: {code: OK, backend: stable}
