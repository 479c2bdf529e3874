# What two kubelets publish of one static Pod: Oracle's controller, with files from the host.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: cloud-controller-manager-cp-1
      annotations: { kubernetes.io/config.mirror: "1" }
    spec:
      nodeName: cp-1
      volumes: &volumes [{ name: host, hostPath: { path: /srv/kubernetes } }]
      containers: &containers
        - name: main
          image: ghcr.io/oracle/cloud-provider-oci:v1.35.0
          args:
            - --cloud-provider=oci
            - --cloud-config=/etc/kubernetes/oci.yaml
            - --kubeconfig=/etc/kubernetes/ccm.conf
            - --leader-elect-resource-name=oci-ccm
          volumeMounts: [{ name: host, mountPath: /etc/kubernetes }]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: cloud-controller-manager-cp-2
      annotations: { kubernetes.io/config.mirror: "2" }
    spec: { nodeName: cp-2, volumes: *volumes, containers: *containers }
