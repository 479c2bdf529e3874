#!/bin/sh
# Prints the plain manifests, with Helm's further arguments if any are given. After changing the
# chart: deploy/render.sh > deploy/manifests/bulkhead.yaml
set -eu
echo "# Rendered from deploy/chart by deploy/render.sh. Do not edit."
"${HELM:-helm}" template bulkhead "$(dirname "$0")/chart" --namespace kube-system --skip-tests "$@"
