#!/bin/sh
# Usage: janitor.sh CGROUP FOLDER
# Waits until its input closes, which it does however the parent ends. Then ends every process in
# CGROUP, and removes both. The namespaces, with their links and mounts, go with their processes.
trap '' HUP INT TERM
read -r _

tries=600
while [ -d "$1" ] && [ $((tries -= 1)) -gt 0 ]; do
  echo 1 >"$1/cgroup.kill"
  find "$1" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.1
done
rm -rf -- "$2" && [ ! -d "$1" ]
