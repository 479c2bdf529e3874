#!/bin/sh
# Usage: bake.sh ARCHIVE...
# Unpacks the images once into /var/lib/containerd, which each new machine's disk copies.
set -eu

containerd --config "$(dirname "$0")/containerd.toml" &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $!
  sleep 0.1
done
for archive; do
  ctr --namespace k8s.io images import "$archive"
done
kill $!
wait
