name: a redirect changes the host, and the port only where it names one
needs: [HTTPRoutePortRedirect]
steps:
  - apply: [../../fixtures/filters/redirect-port.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/admin
    expect: {status: 302, headers: {Location: "http://admin.test:8080/admin"}}
  - http: GET http://web.test/home
    expect: {status: 302, headers: {Location: "http://www.test/home"}}
