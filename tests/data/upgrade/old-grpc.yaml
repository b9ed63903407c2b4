# Stored at a version that Gateway API v1.2 drops.
apiVersion: gateway.networking.k8s.io/v1alpha2
kind: GRPCRoute
metadata:
  name: search
spec:
  hostnames: [search.test]
  rules:
    - matches: [{method: {service: library.Search}}]
      backendRefs: [{name: index, port: 50051}]
