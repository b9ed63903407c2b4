name: the server name picks the certificate
backends:
  web: {protocol: http}
certificates:
  shop-cert: {hosts: [shop.test]}
  blog-cert: {hosts: ["*.blog.test"]}
steps:
  - apply: [../../fixtures/common/web-route.yaml, ../../fixtures/tls/sni.yaml]
  - http: GET https://shop.test/
    expect: {backend: web, certificateFrom: shop-cert}
  - http: GET https://ann.blog.test/
    expect: {backend: web, certificateFrom: blog-cert}
  - http: GET https://other.test/
    expect: {refused: true}
