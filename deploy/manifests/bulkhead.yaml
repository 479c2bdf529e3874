# Rendered from deploy/chart by deploy/render.sh. Do not edit.
---
# Source: bulkhead/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bulkhead-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
      app.kubernetes.io/component: controller
---
# Source: bulkhead/templates/provider.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bulkhead-provider
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: provider
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
      app.kubernetes.io/component: provider
---
# Source: bulkhead/templates/controller.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
---
# Source: bulkhead/templates/provider.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bulkhead-provider
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: provider
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: false
---
# Source: bulkhead/templates/controller.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: bulkhead-kubeconfig
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: pod
    contexts:
      - { name: pod, context: { cluster: pod, user: pod } }
    clusters:
      - name: pod
        cluster:
          server: "https://127.0.0.1:6443"
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
          tls-server-name: "kubernetes.default.svc"
    users:
      - name: pod
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
---
# Source: bulkhead/templates/provider.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: bulkhead-budget
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: provider
    app.kubernetes.io/version: "0.1.0"
data:
  budget: ""
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bulkhead-controller
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  - { apiGroups: [""], resources: [nodes], verbs: [patch] }
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [""], resources: [nodes], verbs: [delete] }
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bulkhead-controller
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bulkhead-controller }
subjects:
  - { kind: ServiceAccount, name: bulkhead-controller, namespace: "kube-system" }
---
# Source: bulkhead/templates/rbac.yaml
# Events about Nodes live in the default namespace. `bulkheadctl explain` lists them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bulkhead-controller-events
  namespace: default
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
rules:
  - { apiGroups: [""], resources: [events], verbs: [create, list] }
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bulkhead-controller-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
rules:
  # RBAC cannot limit create to one name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["cloud-controller-manager"]
    verbs: [get, update]
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bulkhead-controller-events
  namespace: "default"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-controller-events }
subjects:
  - { kind: ServiceAccount, name: bulkhead-controller, namespace: "kube-system" }
---
# Source: bulkhead/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bulkhead-controller-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: bulkhead-controller-lease }
subjects:
  - { kind: ServiceAccount, name: bulkhead-controller, namespace: "kube-system" }

---
# Source: bulkhead/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bulkhead-controller
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: controller
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: bulkhead
        app.kubernetes.io/name: bulkhead
        app.kubernetes.io/version: 0.1.0
        bulkhead.internal/replicas: "1"
      annotations:
        checksum/kubeconfig: 4b0207aff489125f6fb98de806aef46d3349c5fb0d624c89b76f4b6f1475f49c
    spec:
      serviceAccountName: bulkhead-controller
      priorityClassName: "system-cluster-critical"
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
        - { key: node.kubernetes.io/not-ready, operator: Exists }
        - { key: node.kubernetes.io/network-unavailable, operator: Exists }
        - { key: node.cluster.x-k8s.io/uninitialized, operator: Exists }
        - { key: node.cilium.io/agent-not-ready, operator: Exists }
        - { key: CriticalAddonsOnly, operator: Exists }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: node-role.kubernetes.io/master, operator: Exists }
        - { key: node-role.kubernetes.io/etcd, operator: Exists }
        - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      automountServiceAccountToken: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: bulkhead
                  app.kubernetes.io/instance: "bulkhead"
                  app.kubernetes.io/component: controller
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: bulkhead
                  app.kubernetes.io/instance: "bulkhead"
                  app.kubernetes.io/component: provider
                  bulkhead.internal/replicas: "1"
      containers:
        - name: controller
          image: "localhost/bulkhead/controller-svc:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              memory: 64Mi
          startupProbe:
            httpGet: {"host":"127.0.0.1","path":"/healthz","port":"admin"}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {"host":"127.0.0.1","path":"/healthz","port":"admin"}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {"host":"127.0.0.1","path":"/readyz","port":"admin"}
            periodSeconds: 5
            timeoutSeconds: 5
          args:
            - "--admin-listen=127.0.0.1:10290"
            - --log-format=text
            - --leader-elect-resource-name=cloud-controller-manager
            - --leader-elect-resource-namespace=kube-system
            - --kubeconfig=/etc/bulkhead/kubernetes/kubeconfig
            - --provider-endpoint=unix:/run/bulkhead/provider.sock
            - "--controllers=cloud-node,cloud-node-lifecycle,route"
          env:
            # For bulkheadctl, through kubectl exec.
            - { name: BULKHEAD_CONTROLLER_FLAGS, value: "[\"--controllers=cloud-node,cloud-node-lifecycle,route\"]" }
            - { name: KUBECONFIG, value: /etc/bulkhead/kubernetes/kubeconfig }
          ports:
            - { name: admin, containerPort: 10290 }
          volumeMounts:
            - { name: socket, mountPath: /run/bulkhead, readOnly: true }
            - { name: kubeconfig, mountPath: /etc/bulkhead/kubernetes, readOnly: true }
      volumes:
        - name: socket
          hostPath: { path: "/run/bulkhead", type: DirectoryOrCreate }
        - name: kubeconfig
          configMap: { name: bulkhead-kubeconfig }

---
# Source: bulkhead/templates/provider.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bulkhead-provider
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: "bulkhead"
    app.kubernetes.io/component: provider
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: bulkhead
      app.kubernetes.io/instance: "bulkhead"
      app.kubernetes.io/component: provider
  template:
    metadata:
      labels:
        app.kubernetes.io/component: provider
        app.kubernetes.io/instance: bulkhead
        app.kubernetes.io/name: bulkhead
        app.kubernetes.io/version: 0.1.0
        bulkhead.internal/replicas: "1"
      annotations:
        checksum/cloud-config: e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
    spec:
      serviceAccountName: bulkhead-provider
      priorityClassName: "system-cluster-critical"
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
        - { key: node.kubernetes.io/not-ready, operator: Exists }
        - { key: node.kubernetes.io/network-unavailable, operator: Exists }
        - { key: node.cluster.x-k8s.io/uninitialized, operator: Exists }
        - { key: node.cilium.io/agent-not-ready, operator: Exists }
        - { key: CriticalAddonsOnly, operator: Exists }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        - { key: node-role.kubernetes.io/master, operator: Exists }
        - { key: node-role.kubernetes.io/etcd, operator: Exists }
        - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # The socket's folder belongs to root's group.
        supplementalGroups: [0]
        seccompProfile: { type: RuntimeDefault }
      # While a Pod lingers it holds its Node's ports, so the next would go to a spare Node and
      # leave the controller behind. The kubelet still sends SIGTERM first.
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: bulkhead
                  app.kubernetes.io/instance: "bulkhead"
                  app.kubernetes.io/component: provider
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: bulkhead
                    app.kubernetes.io/instance: "bulkhead"
                    app.kubernetes.io/component: controller
                    bulkhead.internal/replicas: "1"
      initContainers:
        # The kubelet makes the folder as root and ignores fsGroup. Its owner may change its
        # mode without any capability.
        - name: socket-folder
          image: "localhost/bulkhead/provider-svc:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [chmod, "0775", /run/bulkhead]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          volumeMounts:
            - { name: socket, mountPath: /run/bulkhead }
      containers:
        - name: provider
          image: "localhost/bulkhead/provider-svc:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 64Mi
          startupProbe:
            httpGet: {"host":"127.0.0.1","path":"/healthz","port":"admin"}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {"host":"127.0.0.1","path":"/healthz","port":"admin"}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {"host":"127.0.0.1","path":"/readyz","port":"admin"}
            periodSeconds: 5
            timeoutSeconds: 5
          args:
            - "--admin-listen=127.0.0.1:10291"
            - --log-format=text
            - --listen=unix:/run/bulkhead/provider.sock
            - --cloud-provider=aws
            - --replicas=1
            - --budget-file=/etc/bulkhead/budget/budget
          ports:
            - { name: admin, containerPort: 10291 }
          volumeMounts:
            - { name: socket, mountPath: /run/bulkhead }
            - { name: budget, mountPath: /etc/bulkhead/budget, readOnly: true }
      volumes:
        - name: socket
          hostPath: { path: "/run/bulkhead", type: DirectoryOrCreate }
        - name: budget
          configMap: { name: bulkhead-budget }
