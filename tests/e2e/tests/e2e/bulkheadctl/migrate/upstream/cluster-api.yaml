# The shape of Cluster API's add-on for a dual-stack cluster on AWS.
apiVersion: v1
kind: ConfigMap
metadata: { name: cloud-config }
data:
  cloud-config.conf: |
    [Global]
    NodeIPFamilies=ipv4
    NodeIPFamilies=ipv6
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: aws-cloud-controller-manager }
spec:
  selector:
    matchLabels: &labels { k8s-app: aws-cloud-controller-manager }
  template:
    metadata: { labels: *labels }
    spec:
      hostNetwork: true
      serviceAccountName: cloud-controller-manager
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
              - matchExpressions: [{ key: node-role.kubernetes.io/master, operator: Exists }]
      tolerations:
        - { key: CriticalAddonsOnly, operator: Exists }
      volumes:
        - { name: config, configMap: { name: cloud-config } }
      containers:
        - name: aws-cloud-controller-manager
          image: registry.k8s.io/provider-aws/cloud-controller-manager:v1.34.0
          args:
            - --cloud-provider=aws
            - --use-service-account-credentials=true
            - --configure-cloud-routes=false
            - --cloud-config=/etc/kubernetes/cloud-config.conf
          volumeMounts:
            - { name: config, mountPath: /etc/kubernetes/cloud-config.conf, subPath: cloud-config.conf }
