# The shape of cloud-provider-aws's chart, with a cluster CIDR, tagging and a role in its values.
# Routes are on by default alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager
  annotations: { eks.amazonaws.com/role-arn: "arn:aws:iam::123456789012:role/ccm" }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aws-cloud-controller-manager
  labels: { app.kubernetes.io/managed-by: Helm }
spec:
  selector:
    matchLabels: &labels { k8s-app: aws-cloud-controller-manager }
  template:
    metadata: { labels: *labels }
    spec:
      serviceAccountName: cloud-controller-manager
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule }
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
      containers:
        - name: aws-cloud-controller-manager
          image: registry.k8s.io/provider-aws/cloud-controller-manager:v1.35.0
          args:
            - --v=2
            - --cloud-provider=aws
            - --cluster-cidr=10.244.0.0/16
            - --controllers=*,tagging
            - --tags=team=payments,backup=no,centre=012
            - --resources=instance
            - --concurrent-node-syncs=10
