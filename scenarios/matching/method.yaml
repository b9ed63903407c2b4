name: the method picks the backend
needs: [HTTPRouteMethodMatching]
backends:
  reader: {protocol: http}
  writer: {protocol: http}
steps:
  - apply: [../../fixtures/matching/method.yaml, ../../fixtures/common/http-gateway.yaml]
  - http: GET http://web.test/
    expect: {backend: reader}
  - http: PUT http://web.test/
    body: a new page
    expect: {backend: writer, received: {method: PUT}}
  - http: DELETE http://web.test/
    expect: {status: 404}
