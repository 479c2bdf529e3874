# For a control plane that runs as Pods of another cluster. Install it there, beside that control
# plane, and give cloud.clusterId, cloud.vpcId, cloud.region and credentials. With clusterCidr or
# controllers.service, Helm insists on the first two: the instance under these Pods belongs to the
# hosting cluster.
replicas: 2
hostNetwork: false
controlPlaneOnly: false
priorityClassName: ""
socket:
  enabled: false
tls:
  enabled: true
controller:
  kubeconfigSecret:
    name: bulkhead-kubeconfig
