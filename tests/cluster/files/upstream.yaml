# Stands in for cloud-provider-aws, with its name, arguments, config and Lease. Bulkhead's own
# services do the work, since the controller takes upstream's arguments. Routes are on by default.
apiVersion: v1
kind: ServiceAccount
metadata: { name: cloud-controller-manager, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: cloud-controller-manager }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin }
subjects: [{ kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: cloud-config, namespace: kube-system }
data:
  cloud.conf: |
    [Global]
    NodeIPFamilies = ipv4
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: aws-cloud-controller-manager, namespace: kube-system }
spec:
  selector:
    matchLabels: &labels { k8s-app: aws-cloud-controller-manager }
  template:
    metadata: { labels: *labels }
    spec:
      hostNetwork: true
      serviceAccountName: cloud-controller-manager
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule }
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
        - { key: node.kubernetes.io/not-ready, effect: NoSchedule }
      volumes:
        - { name: config, configMap: { name: cloud-config } }
        - { name: socket, emptyDir: {} }
      containers:
        - name: aws-cloud-controller-manager
          image: localhost/bulkhead/controller-svc:VERSION
          args:
            - --v=2
            - --cloud-provider=aws
            - --cloud-config=/etc/kubernetes/cloud.conf
            - --cluster-cidr=10.244.0.0/16
            - --controllers=*,tagging
            - --tags=team=lab
            - --resources=instance
          env: &env
            - { name: KUBERNETES_SERVICE_HOST, value: 10.0.0.1 }
            - { name: KUBERNETES_SERVICE_PORT, value: "6443" }
            - { name: AWS_ENDPOINT_URL, value: "http://10.0.0.1:8000" }
            - { name: AWS_EC2_METADATA_SERVICE_ENDPOINT, value: "http://10.0.0.1:8001" }
          volumeMounts: &mounts
            - { name: config, mountPath: /etc/kubernetes }
            - { name: socket, mountPath: /run/bulkhead }
        - name: cloud
          image: localhost/bulkhead/provider-svc:VERSION
          args: [--cloud-config=/etc/kubernetes/cloud.conf]
          env: *env
          volumeMounts: *mounts
