name: a redirect answers 303, 307 or 308, and otherwise 302
needs: [HTTPRoute303RedirectStatusCode, HTTPRoute307RedirectStatusCode, HTTPRoute308RedirectStatusCode]
steps:
  - apply: [../../fixtures/filters/redirect-code.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: POST http://web.test/see-other
    expect: {status: 303}
  - http: POST http://web.test/temporary
    expect: {status: 307}
  - http: POST http://web.test/permanent
    expect: {status: 308}
  - http: POST http://web.test/other
    expect: {status: 302}
