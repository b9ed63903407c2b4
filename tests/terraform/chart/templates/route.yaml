apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ .Release.Name }}
spec:
  parentRefs: [{name: front}]
  hostnames: [news.test]
  rules:
    - matches: [{path: {value: {{ .Values.path | quote }}}}]
      filters:
        - type: RequestHeaderModifier
          requestHeaderModifier: {set: [{name: x-from, value: {{ .Values.from | upper | quote }}}]}
      backendRefs: [{name: news, port: 80}]
