#!/bin/sh
# Runs in the guest of kubelet.c, and makes it a node. The servers log to the console.
set -eu
grep -qx QEMU /sys/class/dmi/id/sys_vendor && [ -e /kubeconfig ] || exit 1

mkdir -p /run /dev/pts /etc/cni/net.d /var/log
mount -t tmpfs tmpfs /run
mount -t devpts devpts /dev/pts
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
hostname node-1
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
echo root:x:0:0::/:/bin/sh >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
echo 'nameserver 127.0.0.1' >/etc/resolv.conf

# Pods have addresses of the node's own network, for which it answers, so nothing needs translating.
ip link set lo up
ip link set eth0 up
ip address add 10.0.0.15/16 dev eth0
echo 1 >/proc/sys/net/ipv4/conf/eth0/proxy_arp
cat >/etc/cni/net.d/pods.conflist <<'JSON'
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
 "ipam": {"type": "host-local", "subnet": "10.0.1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON

cat >/etc/containerd.toml <<'TOML'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/bin"
TOML
containerd --config /etc/containerd.toml --log-level warn >/dev/console 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
	kill -0 $!
	sleep 1
done
for archive in /images/*; do
	ctr --namespace k8s.io images import "$archive"
done

cat >/etc/kubelet.yaml <<'YAML'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
YAML
kubelet --config /etc/kubelet.yaml --kubeconfig /kubeconfig --node-ip 10.0.0.15 >/dev/console 2>&1 &
