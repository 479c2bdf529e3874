# kOps. It always runs upstream's controller, so add keep-upstream-load-balancers.yaml. To serve
# load balancers here instead, give upstream --controllers=-service and set controllers.service.
# kOps replaces control-plane machines, so consider kind: DaemonSet, as upstream has there.
# For an IPv6 cluster set ipFamily: DualStackIPv6, which is what kOps gives upstream.
apiServer:
  host: 127.0.0.1
  port: 443

cloud:
  aws:
    # With spec.iam.useServiceAccountExternalPermissions, the role that kOps makes for the
    # ServiceAccount kube-system/bulkhead-provider. Empty means the control plane's instance role.
    # That setting takes the rights for routes and topology from it, so attach deploy/iam's.
    roleArn: ""
    # The audience that kOps registers with IAM, which is not EKS's.
    tokenAudience: amazonaws.com

# For the socket's folder, where containerd has SELinux on. Elsewhere this has no effect.
seLinuxOptions:
  type: spc_t
