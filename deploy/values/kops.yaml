# kOps. It always runs upstream's controller, so add keep-upstream-load-balancers.yaml.
# kOps replaces control-plane machines, so consider kind: DaemonSet, as upstream has there.
apiServer:
  host: 127.0.0.1
  port: 443

cloud:
  aws:
    # With spec.iam.useServiceAccountExternalPermissions, the role that kOps makes for the
    # ServiceAccount kube-system/bulkhead-provider. Empty means the control plane's instance role.
    roleArn: ""
    # The audience that kOps registers with IAM, which is not EKS's.
    tokenAudience: amazonaws.com

# For the socket's folder, where containerd has SELinux on. Elsewhere this has no effect.
seLinuxOptions:
  type: spc_t
