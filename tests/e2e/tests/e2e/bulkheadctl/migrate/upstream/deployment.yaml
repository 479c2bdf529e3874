# Written by its owner: on workers, with no Lease, and with keys both in the open and in Secrets.
apiVersion: v1
kind: ConfigMap
metadata: { name: settings }
data: { PODS: 10.244.0.0/16, AWS_REGION: eu-west-2 }
---
apiVersion: v1
kind: Secret
metadata: { name: aws }
stringData:
  id: HIDDENKEYID
  profile: "[default]\n"
  conf: "[Global]\nKubernetesClusterID = lab\n"
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: ccm }
spec:
  replicas: 2
  selector:
    matchLabels: &labels { app: ccm }
  template:
    metadata: { labels: *labels }
    spec:
      nodeSelector: { pool: system }
      tolerations: [{ operator: Exists }]
      volumes:
        - { name: aws, secret: { secretName: aws } }
        - name: config
          secret: { secretName: aws, items: [{ key: conf, path: cloud.conf }] }
      containers:
        - name: main
          image: mirror.example.com/cloud-provider-aws:v1.35.0
          command: [/bin/aws-cloud-controller-manager, --controllers, "-cloud-node-lifecycle,*,tagging"]
          args:
            - --cloud-provider
            - aws
            - --cloud-config=/config/cloud.conf
            - --cluster-cidr=$(PODS)
            - --tags=owners=a,b
            - --leader-elect=false
            - --route-reconciliation-period=1m
          envFrom: [{ configMapRef: { name: settings } }]
          env:
            - { name: AWS_ACCESS_KEY_ID, valueFrom: { secretKeyRef: { name: aws, key: id } } }
            - { name: AWS_SECRET_ACCESS_KEY, value: "hidden 'secret' key" }
            - { name: AWS_CONFIG_FILE, value: /home/aws/profile }
          volumeMounts:
            - { name: aws, mountPath: /home/aws }
            - { name: config, mountPath: /config }
