# The defaults suit kubeadm and Cluster API on AWS. docs/install.md explains the choices.

image:
  # Holds provider-svc and controller-svc. No images are published: push your own.
  registry: localhost/bulkhead
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Or DaemonSet, which follows the control plane as it grows and as its machines are replaced.
kind: Deployment
# Of each service. Null means one for each control-plane Node that can take a Pod when Helm runs,
# and one in all where Helm cannot see the cluster. Replicas that find no Node stay Pending.
replicas: null
# How many Pods of a service a rollout may stop at once. Null means one if Helm can see that
# others are running, and otherwise all, since a lone Pod must free its ports for the next.
maxUnavailable: null

# The API server as a Pod can reach it before Services and DNS work.
apiServer:
  # Empty means the address of the `kubernetes` Service.
  host: 127.0.0.1
  port: 6443
  # A name in its certificate. kubeadm's does not hold 127.0.0.1.
  tlsServerName: kubernetes.default.svc

cloud:
  # aws or oci.
  provider: aws
  # On an instance of the cluster these three are found by themselves. Give them anywhere else.
  clusterId: ""
  vpcId: ""
  region: ""
  # One URL for every call to the cloud.
  endpoint: ""
  # The text of upstream's cloud-config file, or a Secret that holds it. OCI needs one of them.
  config: ""
  configSecret:
    name: ""
    # Empty means cloud.conf or, on OCI, cloud-provider.yaml if the Secret has no cloud.conf.
    key: ""
  aws:
    # Assumed with a projected token, which needs no webhook. Empty means the instance's role.
    roleArn: ""
    tokenAudience: sts.amazonaws.com
  # Further accounts and regions that the cluster has Nodes in; see docs/scopes.md. Each has a name
  # and a region, and may have roleArn, vpcId and endpoint.
  scopes: []

# RBAC follows these. The IAM policy that each needs is in deploy/iam.
controllers:
  cloud-node: true
  cloud-node-lifecycle: true
  # Programs routes only if clusterCidr is set.
  route: true
  node-ipam: false
  node-labels: false
  node-termination: false
  # Load balancers for Services, on AWS. No other controller may serve the same Services.
  service: false
  # Needs tags.
  tagging: false
# The Pods' range, or one of each IP family with a comma between.
clusterCidr: ""
# Upstream's --cluster-name, which is not cloud.clusterId. The security groups of network load
# balancers are named after it. Empty means "kubernetes".
clusterName: ""
# What the tagging controller puts on instances.
tags: {}
# Report every write and make none. The controller then gets no right to write.
dryRun: false

# Upstream's Lease, so that the two never act at once.
lease:
  name: cloud-controller-manager
  namespace: kube-system

controller:
  enabled: true
  adminPort: 10290
  # For a provider that is not on the controller's Node: https://HOST:PORT. Needs tls.enabled.
  providerEndpoints: []
  # A Secret whose kubeconfig replaces apiServer and the ServiceAccount, for a hosted control plane.
  kubeconfigSecret:
    name: ""
    key: kubeconfig
  extraArgs: []
  env: []
  # As in a Pod and in its container, such as for a token file that the kubeconfig names.
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 1Gi }

provider:
  enabled: true
  adminPort: 10291
  # The part of the cloud's documented limits that all replicas together may use, such as 0.1,
  # "1/30" or "5%". Null means the provider's default.
  readShare: null
  writeShare: null
  # The budget file, such as "read-share = 0.1". A change takes effect without a restart.
  budget: ""
  # Borrow, on top of those shares, from a pool that all the account's clusters share. See
  # docs/budget-pool.md.
  pool:
    # An existing Valkey or Redis that the host can reach: redis://HOST:PORT, or rediss:// for TLS.
    store: ""
    # The pool's part of the cloud's limits. Null means half.
    share: null
    # Empty means the account's ID.
    name: ""
    # How many clusters share it with these values. Helm checks that all their shares add up.
    clusters: 1
    passwordSecret:
      name: ""
      key: password
    # The store's CA, instead of the image's.
    caSecret:
      name: ""
      key: ca.crt
  serviceAccountAnnotations: {}
  extraArgs: []
  env: []
  # As in a Pod and in its container, such as for a private CA.
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }

# The two services meet over a Unix socket in this folder of the host. Without it they need tls.
socket:
  enabled: true
  hostPath: /run/bulkhead

# Mutual TLS and a Service, for other Pods or a controller elsewhere.
tls:
  enabled: false
  port: 10292
  # Each gets the Secret RELEASE-client-NAME, with tls.crt, tls.key and ca.crt. For example:
  #   - { name: autoscaler, namespace: kube-system, access: reader }
  clients: []
  # More names for the provider's certificate.
  extraDnsNames: []
  # Every upgrade issues new certificates from the same CA.
  validityDays: 1825
  # False if you make the Secrets yourself, as you should where Helm cannot read the cluster.
  issue: true
  serviceType: ClusterIP
  serviceAnnotations: {}

# Without the host's network, the Pods cannot start until something else initialises a Node.
hostNetwork: true
# Run only on control-plane Nodes.
controlPlaneOnly: true
# The families of the cluster's Nodes and Services: IPv4, IPv6, DualStack (IPv4 first) or
# DualStackIPv6 (IPv6 first). NodeIPFamilies in an AWS cloud-config overrides it for Nodes.
ipFamily: IPv4
nodeSelector: {}
# Beside those for a control-plane Node that is not yet initialised or ready.
extraTolerations: []
priorityClassName: system-cluster-critical
# Where SELinux is enforcing, the socket's folder needs { type: spc_t }.
seLinuxOptions: {}
podLabels: {}
# text or json.
logFormat: text

tracing:
  # An OTLP collector. These Pods have no cluster DNS, so give an address that the host can reach.
  endpoint: ""
  # The part of all traces that is kept.
  sampleRatio: 1
  # Or run a Jaeger that keeps traces in memory.
  jaeger:
    enabled: false
    image: docker.io/jaegertracing/jaeger:2.12.0
    resources:
      requests: { cpu: 50m, memory: 128Mi }
      limits: { memory: 1Gi }

monitoring:
  # Serve the admin ports on every address instead of loopback. serviceMonitor implies it.
  expose: false
  # These two need the Prometheus Operator's resource definitions.
  serviceMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # What your Prometheus selects ServiceMonitors and rules by.
  labels: {}
