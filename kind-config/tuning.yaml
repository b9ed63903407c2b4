# Appended to each preset. Kubernetes' defaults protect large, lasting clusters, and only slow
# down one that has a single control plane and lives for minutes.
kubeadmConfigPatches:
  # Every node has this folder, which is empty unless tune-node.sh has filled it.
  - |
    kind: InitConfiguration
    patches: {directory: /mnt}
  - |
    apiVersion: kubeadm.k8s.io/v1beta3
    kind: ClusterConfiguration
    featureGates: {PublicKeysECDSA: true}
    apiServer:
      extraArgs: {watch-cache: "false", enable-priority-and-fairness: "false"}
    etcd:
      local:
        extraArgs: {unsafe-no-fsync: "true", heartbeat-interval: "10", election-timeout: "100"}
    controllerManager:
      extraArgs: {leader-elect: "false", kube-api-qps: "200", kube-api-burst: "400"}
    scheduler:
      extraArgs: {leader-elect: "false"}
  - |
    kind: KubeletConfiguration
    maxPods: 250
  - |
    kind: KubeProxyConfiguration
    iptables: {minSyncPeriod: 100ms}
