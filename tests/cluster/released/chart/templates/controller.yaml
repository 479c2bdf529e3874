{{- if .Values.controller.enabled }}
{{- $self := list . "controller" }}
{{- $own := .Values.controller }}
{{- $server := .Values.apiServer }}
{{- $overSocket := and .Values.socket.enabled (not $own.providerEndpoints) }}
{{- $besideProvider := and (or .Values.socket.enabled .Values.hostNetwork) (not $own.providerEndpoints) }}
{{- $kubeconfig := "" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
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
---
{{ include "bulkhead.disruptionBudget" $self }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
spec:
  {{- include "bulkhead.rollout" $self | nindent 2 }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.podLabels" $self | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/kubeconfig" (sha256sum $kubeconfig)) $own.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "bulkhead.podSpec" $self | nindent 6 }}
      automountServiceAccountToken: {{ not $own.kubeconfigSecret.name }}
      affinity:
        {{- include "bulkhead.affinity" $self | nindent 8 }}
        {{- if $besideProvider }}
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ include "bulkhead.sameNode" (list . "provider") | indent 14 | trim }}
        {{- end }}
      containers:
        - name: controller
          {{- include "bulkhead.container" $self | nindent 10 }}
          args:
            {{- include "bulkhead.commonArgs" $self | nindent 12 }}
            {{- $enabled := list }}
            {{- range $name, $on := .Values.controllers }}
            {{- if $on }}{{ $enabled = append $enabled $name }}{{ end }}
            {{- end }}
            - --controllers={{ join "," $enabled }}
            - --leader-elect-resource-name={{ .Values.lease.name }}
            - --leader-elect-resource-namespace={{ .Values.lease.namespace }}
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            - --kubeconfig=/etc/bulkhead/kubernetes/kubeconfig
            {{- end }}
            {{- if $overSocket }}
            - --provider-endpoint=unix:/run/bulkhead/provider.sock
            {{- else }}
            {{- $host := $besideProvider | ternary "127.0.0.1" (include "bulkhead.providerDnsName" .) }}
            {{- range $own.providerEndpoints | default (list (printf "https://%s:%v" $host .Values.tls.port)) }}
            - {{ print "--provider-endpoint=" . | quote }}
            {{- end }}
            - --provider-tls-cert=/etc/bulkhead/tls/tls.crt
            - --provider-tls-key=/etc/bulkhead/tls/tls.key
            - --provider-tls-ca=/etc/bulkhead/tls/ca.crt
            {{- if .Values.provider.enabled }}
            - --provider-tls-server-name={{ include "bulkhead.providerDnsName" . }}
            {{- end }}
            {{- end }}
            {{- with .Values.clusterCidr }}
            - {{ print "--cluster-cidr=" . | quote }}
            {{- end }}
            {{- if .Values.controllers.tagging }}
            {{- $pairs := list }}
            {{- range $key, $value := .Values.tags }}
            {{- $pairs = append $pairs (printf "%s=%s" $key $value) }}
            {{- end }}
            - {{ join "," $pairs | print "--tags=" | quote }}
            {{- end }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            # For bulkheadctl, through kubectl exec.
            - { name: KUBECONFIG, value: /etc/bulkhead/kubernetes/kubeconfig }
            {{- end }}
            {{- with include "bulkhead.env" $self | trim }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            - { name: admin, containerPort: {{ $own.adminPort }} }
          volumeMounts:
            {{- if $overSocket }}
            - { name: socket, mountPath: /run/bulkhead, readOnly: true }
            {{- else }}
            - { name: tls, mountPath: /etc/bulkhead/tls, readOnly: true }
            {{- end }}
            {{- if or $kubeconfig $own.kubeconfigSecret.name }}
            - { name: kubeconfig, mountPath: /etc/bulkhead/kubernetes, readOnly: true }
            {{- end }}
      volumes:
        {{- if $overSocket }}
        {{- include "bulkhead.socketVolume" . | nindent 8 }}
        {{- else }}
        - name: tls
          secret: { secretName: {{ include "bulkhead.name" (list . "client-controller") }} }
        {{- end }}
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
