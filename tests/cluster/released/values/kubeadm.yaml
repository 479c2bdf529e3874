# kubeadm, and Cluster API with the kubeadm control plane. These are also the chart's defaults.
#
# The Node's own API server is used, since a load balancer in front of it may have no healthy
# target yet. Its certificate holds neither 127.0.0.1 nor localhost, hence the server name.
apiServer:
  host: 127.0.0.1
  port: 6443 # localAPIEndpoint.bindPort
  tlsServerName: kubernetes.default.svc
