# One node that is both the control plane and the worker. It starts fastest.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    # No other node will join, and kubeadm sends only five requests a second. kind itself skips `preflight`.
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        skipPhases: [preflight, upload-config, bootstrap-token, show-join-command]
