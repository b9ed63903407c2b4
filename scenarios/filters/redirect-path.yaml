name: a redirect replaces a prefix or the whole path
needs: [HTTPRoutePathRedirect]
steps:
  - apply: [../../fixtures/filters/redirect-path.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/blog/2024/hello
    expect: {status: 302, headers: {Location: "http://web.test/news/2024/hello"}}
  - http: GET http://web.test/forum/thread/7
    expect: {status: 302, headers: {Location: "http://web.test/closed"}}
  - http: GET http://web.test/blogroll
    expect: {status: 404}
