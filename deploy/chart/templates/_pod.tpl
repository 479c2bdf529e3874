{{/* What the Pods share. Each template takes the root context and the component. */}}

{{- define "bulkhead.podLabels" -}}
{{ merge (include "bulkhead.labels" . | fromYaml) (first .).Values.podLabels | toYaml }}
{{- end }}

{{- define "bulkhead.podSpec" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
priorityClassName: {{ $values.priorityClassName | quote }}
hostNetwork: {{ $values.hostNetwork }}
dnsPolicy: {{ $values.hostNetwork | ternary "Default" "ClusterFirst" }}
{{- /* Jaeger's address comes from its Service's environment variable. */}}
enableServiceLinks: {{ $values.tracing.jaeger.enabled }}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
nodeSelector:
  {{- include "bulkhead.nodeSelector" $root | nindent 2 }}
tolerations:
  {{- include "bulkhead.tolerations" $root | nindent 2 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  {{- if and $values.socket.enabled (eq (last .) "provider") }}
  # The socket's folder belongs to root's group.
  supplementalGroups: [0]
  {{- end }}
  seccompProfile: { type: RuntimeDefault }
  {{- with $values.seLinuxOptions }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "bulkhead.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: { drop: [ALL] }
{{- end }}

{{- define "bulkhead.container" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (last .) -}}
{{- $probe := dict "port" "admin" -}}
{{- if $values.hostNetwork }}
{{- /* A Pod on an uninitialised Node may have no IP for the kubelet to probe. */ -}}
{{- $_ := set $probe "host" "127.0.0.1" -}}
{{- end -}}
image: {{ include "bulkhead.image" . }}
imagePullPolicy: {{ $values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  {{- include "bulkhead.confined" . | nindent 2 }}
resources:
  {{- toYaml $own.resources | nindent 2 }}
startupProbe:
  httpGet: {{ set $probe "path" "/healthz" | toJson }}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {{ toJson $probe }}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {{ set $probe "path" "/readyz" | toJson }}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "bulkhead.commonArgs" -}}
{{- $root := first . -}}
{{- $values := $root.Values -}}
{{- $exposed := or $values.monitoring.expose $values.monitoring.serviceMonitor (not $values.hostNetwork) -}}
- "--admin-listen={{ $exposed | ternary (include "bulkhead.anyAddress" $root) "127.0.0.1" }}:{{ (get $values (last .)).adminPort }}"
- --log-format={{ $values.logFormat }}
{{- end }}

{{- define "bulkhead.env" -}}
{{- $root := first . -}}
{{- $tracing := $root.Values.tracing -}}
{{- $endpoint := $tracing.endpoint -}}
{{- if $tracing.jaeger.enabled -}}
{{- $host := include "bulkhead.name" (list $root "jaeger") | upper | replace "-" "_" | printf "$(%s_SERVICE_HOST)" -}}
{{- $endpoint = printf (hasSuffix "IPv6" $root.Values.ipFamily | ternary "http://[%s]:4317" "http://%s:4317") $host -}}
{{- end -}}
{{- with $endpoint }}
- { name: OTEL_EXPORTER_OTLP_ENDPOINT, value: {{ . | quote }} }
- { name: OTEL_TRACES_SAMPLER, value: parentbased_traceidratio }
- { name: OTEL_TRACES_SAMPLER_ARG, value: {{ $tracing.sampleRatio | quote }} }
{{- end }}
{{- with (get $root.Values (last .)).env }}
{{ toYaml . }}
{{- end }}
{{- end }}
