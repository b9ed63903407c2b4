name: /hello reaches the backend, and nothing else does
backends:
  hello: {protocol: http} # an echo server behind a Service "hello", on port 80
steps:
  # Objects can stand here, or in files: `apply: [gateway.yaml, route.yaml]`.
  - apply:
      - apiVersion: gateway.networking.k8s.io/v1
        kind: Gateway
        metadata: {name: edge}
        spec:
          gatewayClassName: eg
          listeners:
            - {name: http, protocol: HTTP, port: 80}
      - apiVersion: gateway.networking.k8s.io/v1
        kind: HTTPRoute
        metadata: {name: hello}
        spec:
          parentRefs: [{name: edge}]
          hostnames: [hello.test]
          rules:
            - matches: [{path: {type: PathPrefix, value: /hello}}]
              backendRefs: [{name: hello, port: 80}]
  - status: HTTPRoute/hello
    expect: {Accepted: true, ResolvedRefs: true}
  - http: GET http://hello.test/hello
    expect: {status: 200, backend: hello}
  - http: GET http://hello.test/goodbye
    expect: {status: 404}
