#!/bin/sh
# Usage: seal.sh CGROUP COMMAND...
# Runs COMMAND in CGROUP, in new namespaces that have no link to any other, and with folders of its own.
set -eu

if [ "$1" != --inside ]; then
  echo 0 >"$1/cgroup.procs"
  shift
  exec unshare --net --mount --pid --uts --ipc --cgroup --kill-child --mount-proc sh "$0" --inside "$@"
fi
shift

mount -n -t sysfs sysfs /sys
mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
for folder in /run /var/lib /var/log; do
  mount -n -t tmpfs -o mode=755 tmpfs "$folder"
done
[ ! -e /etc/resolv.conf ] || mount -n --bind /dev/null /etc/resolv.conf

# These belong to the network namespace. The last lets nft send traffic to servers on loopback.
cd /proc/sys/net/ipv4
echo 1 >ip_forward
echo 0 >conf/all/rp_filter
echo 0 >conf/default/rp_filter
echo 1 >conf/all/route_localnet
cd /
ip link set lo up

# Not exec: as the first process, the shell reaps orphans.
"$@"
