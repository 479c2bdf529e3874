{{- $monitoring := .Values.monitoring }}
{{- range $component := list "controller" "provider" }}
{{- if and $monitoring.serviceMonitor (get $.Values $component).enabled }}
{{- $metrics := list $ (print $component "-metrics") }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkhead.metadata" $metrics | nindent 2 }}
spec:
  clusterIP: None
  # A Pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    {{- include "bulkhead.selector" (list $ $component) | nindent 4 }}
  ports:
    - { name: admin, port: {{ (get $.Values $component).adminPort }}, targetPort: admin }
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "bulkhead.monitoredMetadata" $metrics | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "bulkhead.selector" $metrics | nindent 6 }}
  endpoints:
    - { port: admin, interval: 30s }
{{- end }}
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "bulkhead.monitoredMetadata" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bulkhead.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  bulkhead.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}

{{- define "bulkhead.monitoredMetadata" -}}
{{ merge (include "bulkhead.metadata" . | fromYaml) (dict "labels" (first .).Values.monitoring.labels) | toYaml }}
{{- end }}
