# The shape of kOps's add-on, with a role for its ServiceAccount. Its config is a file on the host.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aws-cloud-controller-manager
  labels: { addon.kops.k8s.io/name: aws-cloud-controller.addons.k8s.io }
spec:
  selector:
    matchLabels: &labels { k8s-app: aws-cloud-controller-manager }
  template:
    metadata: { labels: *labels }
    spec:
      hostNetwork: true
      serviceAccountName: aws-cloud-controller-manager
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
      tolerations:
        - { key: node.kubernetes.io/not-ready, effect: NoSchedule }
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
      volumes:
        - { name: config, hostPath: { path: /etc/kubernetes/cloud.config } }
        - name: token
          projected:
            sources: [{ serviceAccountToken: { audience: amazonaws.com, path: token } }]
      containers:
        - name: aws-cloud-controller-manager
          image: registry.k8s.io/provider-aws/cloud-controller-manager:v1.36.1
          args:
            - --allocate-node-cidrs=true
            - --cluster-cidr=100.96.0.0/11
            - --cluster-name=lab.k8s.local
            - --configure-cloud-routes=false
            - --leader-elect=true
            - --cloud-provider=aws
            - --use-service-account-credentials=true
            - --cloud-config=/etc/kubernetes/cloud.config
          env:
            - { name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1 }
            - { name: AWS_ROLE_ARN, value: "arn:aws:iam::123456789012:role/ccm.lab.k8s.local" }
            - { name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /var/run/secrets/amazonaws.com/token }
          volumeMounts:
            - { name: config, mountPath: /etc/kubernetes/cloud.config }
            - { name: token, mountPath: /var/run/secrets/amazonaws.com/ }
