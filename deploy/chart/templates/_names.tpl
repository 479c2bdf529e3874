{{/* Templates that take a list take the root context first, then the component's name. */}}

{{- define "bulkhead.name" -}}
{{ (first .).Release.Name | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "bulkhead.selector" -}}
app.kubernetes.io/name: bulkhead
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "bulkhead.labels" -}}
{{ include "bulkhead.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root, the component and, if the object's name differs from that, its suffix. */}}
{{- define "bulkhead.metadata" -}}
name: {{ include "bulkhead.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "bulkhead.labels" (slice . 0 2) | nindent 2 }}
{{- end }}

{{- define "bulkhead.image" -}}
{{- $root := first . -}}
{{ printf "%s/%s-svc:%s" $root.Values.image.registry (last .) ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}

{{- define "bulkhead.providerDnsName" -}}
{{ include "bulkhead.name" (list . "provider") }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "bulkhead.anyAddress" -}}
{{ hasSuffix "IPv6" .Values.ipFamily | ternary "[::]" "0.0.0.0" }}
{{- end }}
