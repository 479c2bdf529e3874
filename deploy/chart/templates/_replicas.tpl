{{/* How many Pods each service has. Each template takes the root context. */}}

{{- /* A value that an older release lacks is missing after --reuse-values, hence the default. */}}
{{- define "bulkhead.kind" -}}
{{ .Values.kind | default "Deployment" }}
{{- end }}

{{- /*
A Deployment's replicas, or the most Pods that a DaemonSet may come to have. The answer is kept,
so that Nodes are listed once and both services agree.
*/}}
{{- define "bulkhead.replicas" -}}
{{- if not (hasKey . "bulkheadReplicas") }}
{{- $_ := set . "bulkheadReplicas" (include "bulkhead.chooseReplicas" .) }}
{{- end }}
{{- .bulkheadReplicas }}
{{- end }}

{{- define "bulkhead.chooseReplicas" -}}
{{- $values := .Values }}
{{- /* Whoever grants the controller the right to list Nodes has it too. Others may not. */}}
{{- $mayList := and $values.controller.enabled (not $values.controller.kubeconfigSecret.name) }}
{{- if eq (include "bulkhead.kind" .) "DaemonSet" }}
  {{- /* Nodes come without Helm: allow for etcd's seven members, and one being replaced. */}}
  {{- $nodes := 7 }}
  {{- if $mayList }}{{ $nodes = max $nodes (include "bulkhead.countNodes" . | fromYaml).selected }}{{ end }}
  {{- add1 $nodes | max ($values.replicas | default 0) }}
{{- else if $values.replicas }}
  {{- int $values.replicas }}
{{- else if not (or $values.hostNetwork $values.socket.enabled) }}
  {{- /* These Pods can share a Node. */}}
  {{- 3 }}
{{- else if $mayList }}
  {{- $nodes := (include "bulkhead.countNodes" . | fromYaml).usable | max 1 }}
  {{- $values.controlPlaneOnly | ternary $nodes (min $nodes 3) }}
{{- else }}
  {{- $name := include "bulkhead.name" (list . ($values.provider.enabled | ternary "provider" "controller")) }}
  {{- lookup "apps/v1" "Deployment" .Release.Namespace $name | dig "spec" "replicas" 1 | max 1 }}
{{- end }}
{{- end }}

{{- /* The Nodes that the Pods select, and those that a new Pod could start on. None without a cluster. */}}
{{- define "bulkhead.countNodes" -}}
{{- $selector := include "bulkhead.nodeSelector" . | fromYaml }}
{{- $tolerations := include "bulkhead.tolerations" . | fromYamlArray }}
{{- $selected := 0 }}
{{- $usable := 0 }}
{{- range (lookup "v1" "Node" "" "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $fits := or (not $.Values.controlPlaneOnly) (hasKey $labels "node-role.kubernetes.io/control-plane") }}
  {{- range $key, $value := $selector }}
    {{- $fits = and $fits (hasKey $labels $key) (eq (get $labels $key) $value) }}
  {{- end }}
  {{- if $fits }}
    {{- $selected = add1 $selected }}
    {{- $open := not (or (dig "spec" "unschedulable" false .) .metadata.deletionTimestamp) }}
    {{- range dig "status" "conditions" list . }}
      {{- if and (eq .type "Ready") (eq .status "Unknown") }}{{ $open = false }}{{ end }}
    {{- end }}
    {{- range dig "spec" "taints" list . }}
      {{- $open = and $open (or (eq .effect "PreferNoSchedule") (include "bulkhead.tolerates" (list $tolerations .))) }}
    {{- end }}
    {{- if $open }}{{ $usable = add1 $usable }}{{ end }}
  {{- end }}
{{- end }}
{{- dict "selected" $selected "usable" $usable | toYaml }}
{{- end }}

{{- /* Takes tolerations and a taint. Empty unless one of them matches it. */}}
{{- define "bulkhead.tolerates" -}}
{{- $taint := last . }}
{{- range first . }}
  {{- $applies := and (has (get . "key") (list "" $taint.key)) (has (get . "effect") (list "" $taint.effect)) }}
  {{- if and $applies (or (eq (get . "operator") "Exists") (eq (get . "value") (get $taint "value"))) }}yes{{ end }}
{{- end }}
{{- end }}
