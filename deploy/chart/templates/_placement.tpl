{{/* Where the Pods run, and how they are replaced. */}}

{{- define "bulkhead.nodeSelector" -}}
{{ mergeOverwrite (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml }}
{{- end }}

{{- define "bulkhead.tolerations" -}}
- { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists }
- { key: node.kubernetes.io/not-ready, operator: Exists }
- { key: node.kubernetes.io/network-unavailable, operator: Exists }
- { key: node.cluster.x-k8s.io/uninitialized, operator: Exists }
- { key: node.cilium.io/agent-not-ready, operator: Exists }
- { key: CriticalAddonsOnly, operator: Exists }
{{- if .Values.controlPlaneOnly }}
- { key: node-role.kubernetes.io/control-plane, operator: Exists }
- { key: node-role.kubernetes.io/master, operator: Exists }
- { key: node-role.kubernetes.io/etcd, operator: Exists }
{{- end }}
{{- with .Values.extraTolerations }}
{{- toYaml . | nindent 0 }}
{{- end }}
{{- if eq (include "bulkhead.kind" .) "Deployment" }}
{{- /* Leave a dead Node in less than the usual five minutes. An earlier toleration overrides this. */}}
- { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
{{- end }}
{{- end }}

{{- /*
A controller pairs only with a provider that has the same value of this label. A change in number
then replaces both, where scaling each alone could leave them on different Nodes.
*/}}
{{- define "bulkhead.pairLabel" -}}
bulkhead.internal/replicas: {{ include "bulkhead.replicas" . | quote }}
{{- end }}

{{- /* The templates below take the root context and the component. */}}

{{- define "bulkhead.rollout" -}}
{{- $root := first . -}}
{{- if eq (include "bulkhead.kind" $root) "DaemonSet" -}}
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: {{ $root.Values.maxUnavailable | default 1 }}
{{- else -}}
{{- $replicas := include "bulkhead.replicas" $root | int -}}
{{- $live := lookup "apps/v1" "Deployment" $root.Release.Namespace (include "bulkhead.name" .) -}}
{{- $running := dig "status" "availableReplicas" 0 $live | int -}}
{{- /* Pending replicas count as unavailable, so a plain 1 would never stop a lone Pod. */ -}}
{{- $oneAtATime := sub $replicas $running | add1 | min $replicas | max 1 -}}
{{- /* Old providers divide the budget by the old number, so they must not outlast a rise in it. */ -}}
{{- $rises := gt $replicas (dig "spec" "replicas" 0 $live | int) -}}
replicas: {{ $replicas }}
strategy:
  type: RollingUpdate
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: {{ $root.Values.maxUnavailable | default ($rises | ternary $replicas $oneAtATime) }}
{{- end }}
selector:
  matchLabels:
    {{- include "bulkhead.selector" . | nindent 4 }}
{{- end }}

{{- define "bulkhead.affinity" -}}
{{- if (first .).Values.controlPlaneOnly -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      - matchExpressions: [{ key: node-role.kubernetes.io/control-plane, operator: Exists }]
{{ end -}}
podAntiAffinity:
  {{- if or (first .).Values.hostNetwork (first .).Values.socket.enabled }}
  requiredDuringSchedulingIgnoredDuringExecution:
    - {{ include "bulkhead.sameNode" . | indent 6 | trim }}
  {{- else }}
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        {{- include "bulkhead.sameNode" . | nindent 8 }}
  {{- end }}
{{- end }}

{{- define "bulkhead.sameNode" -}}
topologyKey: kubernetes.io/hostname
labelSelector:
  matchLabels:
    {{- include "bulkhead.selector" . | nindent 4 }}
{{- end }}

{{- define "bulkhead.pairedWith" -}}
{{ include "bulkhead.sameNode" . }}
    {{- include "bulkhead.pairLabel" (first .) | nindent 4 }}
{{- end }}

{{- define "bulkhead.disruptionBudget" -}}
{{- if eq (include "bulkhead.kind" (first .)) "Deployment" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "bulkhead.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "bulkhead.selector" . | nindent 6 }}
{{- end }}
{{- end }}
