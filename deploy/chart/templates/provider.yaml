{{- if .Values.provider.enabled }}
{{- $self := list . "provider" }}
{{- $name := include "bulkhead.name" $self }}
{{- $cloud := .Values.cloud }}
{{- $hasConfig := or $cloud.config $cloud.configSecret.name }}
{{- $kind := include "bulkhead.kind" . }}
{{- $replicas := include "bulkhead.replicas" . }}
{{- $paired := and (eq $kind "Deployment") .Values.controller.enabled (include "bulkhead.besideProvider" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
  {{- with .Values.provider.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- with $cloud.config }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bulkhead.metadata" (append $self "cloud-config") | nindent 2 }}
data:
  cloud.conf: {{ b64enc . }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bulkhead.metadata" (append $self "budget") | nindent 2 }}
data:
  budget: {{ .Values.provider.budget | quote }}
{{- include "bulkhead.disruptionBudget" $self }}
---
apiVersion: apps/v1
kind: {{ $kind }}
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
spec:
  {{- include "bulkhead.rollout" $self | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.podLabels" $self | nindent 8 }}
        {{- if $paired }}
        {{- include "bulkhead.pairLabel" . | nindent 8 }}
        {{- end }}
      annotations:
        {{- merge (dict "checksum/cloud-config" (sha256sum $cloud.config)) .Values.provider.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "bulkhead.podSpec" $self | nindent 6 }}
      {{- if and $paired (or (eq $replicas "1") (not .Values.controlPlaneOnly)) }}
      # While a Pod lingers it holds its Node's ports, so the next would go to a spare Node and
      # leave the controller behind. The kubelet still sends SIGTERM first.
      terminationGracePeriodSeconds: 0
      {{- end }}
      automountServiceAccountToken: false
      affinity:
        {{- include "bulkhead.affinity" $self | nindent 8 }}
        {{- if $paired }}
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                {{- include "bulkhead.pairedWith" (list . "controller") | nindent 16 }}
        {{- end }}
      {{- if .Values.socket.enabled }}
      initContainers:
        # The kubelet makes the folder as root and ignores fsGroup. Its owner may change its
        # mode without any capability.
        - name: socket-folder
          image: {{ include "bulkhead.image" $self }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [chmod, "0775", /run/bulkhead]
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            {{- include "bulkhead.confined" . | nindent 12 }}
          resources:
            {{- toYaml .Values.provider.resources | nindent 12 }}
          volumeMounts:
            - { name: socket, mountPath: /run/bulkhead }
      {{- end }}
      containers:
        - name: provider
          {{- include "bulkhead.container" $self | nindent 10 }}
          args:
            {{- include "bulkhead.commonArgs" $self | nindent 12 }}
            - --listen=unix:/run/bulkhead/provider.sock
            - --cloud-provider={{ $cloud.provider }}
            - --replicas={{ $replicas }}
            - --budget-file=/etc/bulkhead/budget/budget
            {{- if $hasConfig }}
            - --cloud-config=/etc/bulkhead/cloud/cloud.conf
            {{- end }}
            {{- if include "bulkhead.mustNameCluster" . }}
            - --discover-cluster=false
            {{- end }}
            {{- /* IPv4 is what the provider does unasked. */}}
            {{- $families := get (dict "IPv6" "ipv6" "DualStack" "ipv4,ipv6" "DualStackIPv6" "ipv6,ipv4") .Values.ipFamily }}
            {{- $optional := dict "cluster-id" $cloud.clusterId "vpc-id" $cloud.vpcId "default-ip-families" $families "cloud-endpoint" $cloud.endpoint "read-share" .Values.provider.readShare "write-share" .Values.provider.writeShare }}
            {{- range $flag, $value := $optional }}
            {{- if $value }}
            - {{ printf "--%s=%v" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- with include "bulkhead.poolArgs" . | trim }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- range $cloud.scopes }}
            - {{ include "bulkhead.scopeFlag" . | quote }}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - "--tls-listen={{ include "bulkhead.anyAddress" . }}:{{ .Values.tls.port }}"
            - --tls-cert=/etc/bulkhead/tls/tls.crt
            - --tls-key=/etc/bulkhead/tls/tls.key
            - --tls-client-ca=/etc/bulkhead/tls/ca.crt
            - --writer=controller
            {{- range .Values.tls.clients }}
            - --{{ .access | default "reader" }}={{ .name }}
            {{- end }}
            {{- end }}
            {{- range .Values.provider.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "bulkhead.providerEnv" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - { name: admin, containerPort: {{ .Values.provider.adminPort }} }
            {{- if .Values.tls.enabled }}
            - { name: grpc, containerPort: {{ .Values.tls.port }} }
            {{- end }}
          volumeMounts:
            - { name: socket, mountPath: /run/bulkhead }
            - { name: budget, mountPath: /etc/bulkhead/budget, readOnly: true }
            {{- if $hasConfig }}
            - { name: cloud-config, mountPath: /etc/bulkhead/cloud, readOnly: true }
            {{- end }}
            {{- if $cloud.aws.roleArn }}
            - { name: aws-token, mountPath: /etc/bulkhead/aws, readOnly: true }
            {{- end }}
            {{- if .Values.tls.enabled }}
            - { name: tls, mountPath: /etc/bulkhead/tls, readOnly: true }
            {{- end }}
            {{- if include "bulkhead.poolSecrets" . }}
            - { name: pool, mountPath: /etc/bulkhead/pool, readOnly: true }
            {{- end }}
            {{- with .Values.provider.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.socket.enabled }}
        {{- include "bulkhead.socketVolume" . | nindent 8 }}
        {{- else }}
        # For bulkheadctl, through kubectl exec.
        - name: socket
          emptyDir: {}
        {{- end }}
        - name: budget
          configMap: { name: {{ include "bulkhead.name" (list . "budget") }} }
        {{- if $hasConfig }}
        - name: cloud-config
          secret:
            {{- include "bulkhead.cloudConfigSecret" . | nindent 12 }}
        {{- end }}
        {{- if $cloud.aws.roleArn }}
        - name: aws-token
          projected:
            sources:
              - serviceAccountToken: { audience: {{ quote $cloud.aws.tokenAudience }}, expirationSeconds: 86400, path: token }
        {{- end }}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: { secretName: {{ $name }}-tls }
        {{- end }}
        {{- with include "bulkhead.poolSecrets" . | trim }}
        - name: pool
          projected:
            sources:
              {{- . | nindent 14 }}
        {{- end }}
        {{- with .Values.provider.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{- define "bulkhead.providerEnv" }}
{{- with .Values.cloud.region }}
- { name: AWS_REGION, value: {{ quote . }} }
{{- end }}
{{- with .Values.cloud.aws.roleArn }}
- { name: AWS_ROLE_ARN, value: {{ quote . }} }
- { name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /etc/bulkhead/aws/token }
{{- end }}
{{- /* Without a leader to borrow, replicas lend nothing. An older image ignores the variable. */}}
{{- $unelected := regexMatch `(?i)--leader-elect=(f|n|0|off)|--dry-run( |$|=(t|y|1|on))` (join " " .Values.controller.extraArgs) }}
{{- if or $unelected .Values.dryRun (not .Values.controller.enabled) }}
- { name: BULKHEAD_OWN_PART, value: "1" }
{{- end }}
{{- include "bulkhead.env" (list . "provider") }}
{{- end }}
