#!/bin/sh
# Usage: boot.sh LINK DISK HOST_NAME KUBELET_FLAG...
# One machine, from power on until its kubelet ends. LINK names its network namespace and its cgroup.
set -eu

if [ "$1" != --inside ]; then
  mkdir -p "/sys/fs/cgroup/$1"
  echo 0 >"/sys/fs/cgroup/$1/cgroup.procs"
  exec nsenter --net="/run/netns/$1" \
    unshare --mount --pid --uts --ipc --cgroup --kill-child --mount-proc sh "$0" --inside "$@"
fi
files=$(dirname "$0") disk=$3 name=$4
shift 4

mount -n -t sysfs sysfs /sys
mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
mount -n -t tmpfs -o mode=755 tmpfs /run
mount -n --bind "$disk/log" /var/log
mount -n --bind "$disk" /var/lib
echo "$name" >/proc/sys/kernel/hostname

# The kubelet wants these values, but the settings belong to the host. Plain files stand in.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount -n --bind "$file" "/proc/sys/${setting%=*}"
done

cd /var/lib/machine
echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
nft --file rules.nft

containerd --config "$files/containerd.toml" &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.1
done

# Services come with the Pods' network, once the Node is initialised. The zeros keep kube-proxy
# from changing the host's settings.
{
  until [ -e cni/pods.conflist ]; do sleep 0.5; done
  exec kube-proxy --kubeconfig=kube-proxy.kubeconfig --proxy-mode=nftables --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
} &

# Not exec: as the first process, the shell reaps orphans.
kubelet --config="$files/kubelet.yaml" "$@"
