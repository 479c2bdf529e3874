# The shape of the DaemonSet in Oracle's guide. The test makes the Secret.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: oci-cloud-controller-manager }
spec:
  selector:
    matchLabels: &labels { component: oci-cloud-controller-manager, tier: control-plane }
  template:
    metadata: { labels: *labels }
    spec:
      hostNetwork: true
      serviceAccountName: cloud-controller-manager
      nodeSelector: { node-role.kubernetes.io/control-plane: "" }
      volumes:
        - { name: config, secret: { secretName: oci-cloud-controller-manager } }
        - { name: host, hostPath: { path: /etc/kubernetes } }
      containers:
        - name: oci-cloud-controller-manager
          image: ghcr.io/oracle/cloud-provider-oci:v1.35.0
          command: [/usr/local/bin/oci-cloud-controller-manager]
          args:
            - --cloud-config=/etc/oci/cloud-provider.yaml
            - --cloud-provider=oci
            - --leader-elect-resource-lock=leases
            - --concurrent-service-syncs=3
          env:
            - { name: ENABLE_FLEX_CIDR_CONTROLLER, value: "false" }
          volumeMounts:
            - { name: config, mountPath: /etc/oci }
            - { name: host, mountPath: /etc/kubernetes }
