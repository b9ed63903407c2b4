# One node that is both the control plane and the worker. It starts fastest.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
