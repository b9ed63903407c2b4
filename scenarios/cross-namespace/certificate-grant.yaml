name: a certificate in another namespace needs a grant
needs: [ReferenceGrant]
backends:
  web: {protocol: http}
certificates:
  shared-cert: {hosts: [web.test], namespace: certs}
steps:
  - apply: [../../fixtures/common/web-route.yaml, ../../fixtures/cross-namespace/shared-certificate.yaml]
  - status: Gateway/edge
    listener: https
    expect:
      ResolvedRefs: {status: false, reason: RefNotPermitted}
  - apply: ../../fixtures/cross-namespace/certificate-grant.yaml
  - http: GET https://web.test/
    expect: {backend: web, certificateFrom: shared-cert}
