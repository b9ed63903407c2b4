# A library's Ingresses. `natural.yaml` and `faithful.yaml` translate them.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site
  annotations:
    nginx.ingress.kubernetes.io/app-root: /home
spec:
  ingressClassName: nginx
  tls: [{hosts: [www.library.test], secretName: all}]
  rules:
    - host: www.library.test
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: site, port: {number: 80}}}}
          - {path: /help/, pathType: Exact, backend: {service: {name: help, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: site-next
  annotations:
    nginx.ingress.kubernetes.io/canary: "true"
    nginx.ingress.kubernetes.io/canary-weight: "20"
    nginx.ingress.kubernetes.io/canary-by-header: x-next
    nginx.ingress.kubernetes.io/canary-by-header-value: "yes"
spec:
  ingressClassName: nginx
  rules:
    - host: www.library.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: next, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: books
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2
    nginx.ingress.kubernetes.io/enable-cors: "true"
    nginx.ingress.kubernetes.io/cors-allow-origin: https://www.library.test
    nginx.ingress.kubernetes.io/cors-allow-headers: Authorization
    nginx.ingress.kubernetes.io/limit-rps: "50"
spec:
  ingressClassName: nginx
  tls: [{hosts: [api.library.test], secretName: all}]
  rules:
    - host: api.library.test
      http:
        paths:
          - {path: /books(/|$)(.*), pathType: ImplementationSpecific, backend: {service: {name: books, port: {number: 80}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: open
spec:
  ingressClassName: nginx
  rules:
    - host: api.library.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: desk, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: staff
  annotations:
    nginx.ingress.kubernetes.io/auth-url: http://doorman.default.svc/check
    nginx.ingress.kubernetes.io/auth-response-headers: X-User
spec:
  ingressClassName: nginx
  rules:
    - host: api.library.test
      http: {paths: [{path: /staff, pathType: Prefix, backend: {service: {name: desk, port: {number: 80}}}}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: vault
  annotations:
    nginx.ingress.kubernetes.io/whitelist-source-range: 10.1.0.0/16
    nginx.ingress.kubernetes.io/auth-tls-secret: default/clerks
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/affinity: cookie
spec:
  ingressClassName: nginx
  tls: [{hosts: [vault.library.test], secretName: all}]
  rules:
    - host: vault.library.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: vault, port: {number: 443}}}}]}
