#!/bin/sh
# gatelab runs this in a preset's control plane while kubeadm makes its keys. tuning.yaml has kubeadm
# read /mnt for patches, and whatever comes too late for that only leaves the cluster slower.

# Envoy finds the controller by name, and CoreDNS is otherwise asked only every ten seconds whether it is ready.
cat > /mnt/corednsdeployment.yaml << END
spec: {replicas: 1, template: {spec: {containers: [{name: coredns, readinessProbe: {periodSeconds: 1, failureThreshold: 30}}]}}}
END

# Collecting garbage less often saves a fifth of the control plane's time, for memory that a small engine lacks.
[ "$(awk '$1 == "MemTotal:" { print $2 }' /proc/meminfo)" -ge 6000000 ] || exit 0
for name in etcd kube-apiserver kube-controller-manager kube-scheduler; do
  cat > "/mnt/$name.yaml" << END
spec: {containers: [{name: $name, env: [{name: GOGC, value: "400"}, {name: GOMEMLIMIT, value: 1500MiB}]}]}
END
done
mkdir -p /etc/systemd/system/kubelet.service.d
printf '[Service]\nEnvironment=GOGC=400\n' > /etc/systemd/system/kubelet.service.d/gatelab.conf
