{{- /* For `helm test`: `bulkheadctl doctor`, for the duties that are on. */}}
{{- if or .Values.provider.enabled .Values.controller.enabled }}
{{- $self := list . "doctor" }}
{{- /* Both images hold bulkheadctl. */}}
{{- $service := list . (.Values.provider.enabled | ternary "provider" "controller") }}
{{- $on := .Values.controllers }}
{{- $extra := join " " .Values.controller.extraArgs }}
{{- $hasCidr := or (.Values.clusterCidr | default "" | trim) (regexMatch "--cluster-cidr=[^ ]" $extra) }}
{{- $routes := and $on.route $hasCidr (not (contains "--configure-cloud-routes=false" $extra)) }}
{{- /* The policy for instances with several interfaces is optional even with routes. */}}
{{- $skip := list (empty $routes | ternary "routes" "several interfaces") }}
{{- if not (or $on.tagging (regexMatch "--controllers=([^ ]*,)?tagging" $extra)) }}{{ $skip = append $skip "tagging" }}{{ end }}
{{- if not (get $on "node-termination") }}{{ $skip = append $skip "node-termination" }}{{ end }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "bulkhead.name" $self }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "bulkhead.podLabels" $self | nindent 4 }}
  annotations:
    helm.sh/hook: test
    # A failed Pod stays: its status holds the report even where logs cannot be read.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  serviceAccountName: {{ include "bulkhead.name" $service }}
  automountServiceAccountToken: false
  restartPolicy: Never
  {{- include "bulkhead.podSpec" $self | nindent 2 }}
  {{- if include "bulkhead.besideProvider" . }}
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {{ include "bulkhead.sameNode" (list . "provider") | indent 10 | trim }}
  {{- end }}
  containers:
    - name: doctor
      image: {{ include "bulkhead.image" $service }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [bulkheadctl]
      args:
        # A standby has little of the budget.
        - --timeout=4m
        - doctor
        - {{ print "--skip=" (join "," $skip) | quote }}
        {{- include "bulkhead.linkArgs" . | nindent 8 }}
        {{- if $on.service }}
        # Load balancers are checked only for a controller that serves them.
        - --
        - --controllers=service
        {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- include "bulkhead.confined" . | nindent 8 }}
      resources:
        {{- toYaml (get .Values (last $service)).resources | nindent 8 }}
      volumeMounts:
        {{- include "bulkhead.linkMount" . | nindent 8 }}
  volumes:
    {{- include "bulkhead.linkVolume" . | nindent 4 }}
{{- end }}
