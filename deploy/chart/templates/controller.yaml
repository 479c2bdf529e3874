{{- if .Values.controller.enabled }}
{{- $self := list . "controller" }}
{{- $own := .Values.controller }}
{{- $server := .Values.apiServer }}
{{- $kind := include "bulkhead.kind" . }}
{{- $paired := and (eq $kind "Deployment") (include "bulkhead.besideProvider" .) }}
{{- $kubeconfig := "" }}
{{- /* The flags that bear on what the controllers decide. */}}
{{- $enabled := list }}
{{- range $name, $on := .Values.controllers }}
{{- if $on }}{{ $enabled = append $enabled $name }}{{ end }}
{{- end }}
{{- $flags := list (print "--controllers=" (join "," $enabled)) }}
{{- with .Values.clusterCidr }}{{ $flags = append $flags (print "--cluster-cidr=" .) }}{{ end }}
{{- with .Values.clusterName }}{{ $flags = append $flags (print "--cluster-name=" .) }}{{ end }}
{{- if .Values.controllers.tagging }}
{{- $pairs := list }}
{{- range $key, $value := .Values.tags }}
{{- $pairs = append $pairs (printf "%s=%s" $key $value) }}
{{- end }}
{{- $flags = append $flags (print "--tags=" (join "," $pairs)) }}
{{- end }}
{{- if .Values.dryRun }}{{ $flags = append $flags "--dry-run" }}{{ end }}
{{- range $own.extraArgs }}{{ $flags = append $flags (toString .) }}{{ end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
  {{- include "bulkhead.keptForTheLease" . }}
{{- if and $server.host (not $own.kubeconfigSecret.name) }}
{{- $kubeconfig = include "bulkhead.kubeconfig" $server }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bulkhead.metadata" (append $self "kubeconfig") | nindent 2 }}
data:
  kubeconfig: |
    {{- $kubeconfig | nindent 4 }}
{{- end }}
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
        {{- merge (dict "checksum/kubeconfig" (sha256sum $kubeconfig)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "bulkhead.name" $self }}
      {{- include "bulkhead.podSpec" $self | nindent 6 }}
      automountServiceAccountToken: {{ not $own.kubeconfigSecret.name }}
      affinity:
        {{- include "bulkhead.affinity" $self | nindent 8 }}
        {{- if $paired }}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ include "bulkhead.pairedWith" (list . "provider") | indent 14 | trim }}
        {{- end }}
      containers:
        - name: controller
          {{- include "bulkhead.container" $self | nindent 10 }}
          args:
            {{- include "bulkhead.commonArgs" $self | nindent 12 }}
            - --leader-elect-resource-name={{ .Values.lease.name }}
            - --leader-elect-resource-namespace={{ .Values.lease.namespace }}
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            - --kubeconfig=/etc/bulkhead/kubernetes/kubeconfig
            {{- end }}
            {{- include "bulkhead.linkArgs" . | nindent 12 }}
            {{- range $flags }}
            - {{ quote . }}
            {{- end }}
          env:
            # For bulkheadctl, through kubectl exec.
            - { name: BULKHEAD_CONTROLLER_FLAGS, value: {{ toJson $flags | quote }} }
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            - { name: KUBECONFIG, value: /etc/bulkhead/kubernetes/kubeconfig }
            {{- end }}
            {{- with include "bulkhead.env" $self | trim }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            - { name: admin, containerPort: {{ $own.adminPort }} }
          volumeMounts:
            {{- include "bulkhead.linkMount" . | nindent 12 }}
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            - { name: kubeconfig, mountPath: /etc/bulkhead/kubernetes, readOnly: true }
            {{- end }}
            {{- with $own.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "bulkhead.linkVolume" . | nindent 8 }}
        {{- if $kubeconfig }}
        - name: kubeconfig
          configMap: { name: {{ include "bulkhead.name" (list . "kubeconfig") }} }
        {{- else if $own.kubeconfigSecret.name }}
        - name: kubeconfig
          secret:
            secretName: {{ quote $own.kubeconfigSecret.name }}
            items:
              - { key: {{ quote $own.kubeconfigSecret.key }}, path: kubeconfig }
        {{- end }}
        {{- with $own.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}

{{- /* The Pod's own token and CA, at an address that needs no Service. */}}
{{- define "bulkhead.kubeconfig" -}}
apiVersion: v1
kind: Config
current-context: pod
contexts:
  - { name: pod, context: { cluster: pod, user: pod } }
clusters:
  - name: pod
    cluster:
      server: "https://{{ printf (contains ":" .host | ternary "[%s]" "%s") .host }}:{{ .port }}"
      certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      {{- with .tlsServerName }}
      tls-server-name: {{ quote . }}
      {{- end }}
users:
  - name: pod
    user:
      tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}
