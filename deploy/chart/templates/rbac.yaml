{{- /* The provider gets no rights. With a kubeconfig of its own, neither does the controller. */}}
{{- if and .Values.controller.enabled (not .Values.controller.kubeconfigSecret.name) }}
{{- $self := list . "controller" }}
{{- $name := include "bulkhead.name" $self }}
{{- $on := .Values.controllers }}
{{- $writes := not .Values.dryRun }}
{{- $terminates := index $on "node-termination" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "bulkhead.labels" $self | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, watch] }
  {{- if $writes }}
  - { apiGroups: [""], resources: [nodes], verbs: [patch] }
  {{- if or (index $on "cloud-node") (and $on.route .Values.clusterCidr) }}
  - { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
  {{- end }}
  {{- if index $on "cloud-node-lifecycle" }}
  - { apiGroups: [""], resources: [nodes], verbs: [delete] }
  {{- end }}
  {{- end }}
  {{- if $on.service }}
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  {{- if $writes }}
  # The finalizer is written through the status too, so no Service's spec can be changed.
  - { apiGroups: [""], resources: [services/status], verbs: [patch] }
  # A Service's Events are in its namespace. `bulkheadctl explain` and `doctor` list them.
  - { apiGroups: [""], resources: [events], verbs: [create, list] }
  {{- end }}
  {{- end }}
  {{- if $terminates }}
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get] }
  - { apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch] }
  {{- if $writes }}
  - { apiGroups: [""], resources: [pods], verbs: [delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
  {{- end }}
  {{- end }}
---
{{ include "bulkhead.binding" (list . "ClusterRole" $name "") }}
{{- if $writes }}
---
# Events about Nodes live in the default namespace. `bulkheadctl explain` lists them.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-events
  namespace: default
  labels:
    {{- include "bulkhead.labels" $self | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [events], verbs: [create, list] }
---
{{ include "bulkhead.binding" (list . "Role" (print $name "-events") "default") }}
{{- end }}
{{- /* A dry run empties this Role, since Helm would not delete it. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-lease
  namespace: {{ quote .Values.lease.namespace }}
  labels:
    {{- include "bulkhead.labels" $self | nindent 4 }}
  {{- include "bulkhead.keptForTheLease" . }}
{{- if $writes }}
rules:
  # RBAC cannot limit create to one name.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create] }
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ quote .Values.lease.name }}]
    verbs: [get, update]
{{- end }}
---
{{ include "bulkhead.binding" (list . "Role" (print $name "-lease") .Values.lease.namespace) }}
{{- end }}

{{- /*
Helm deletes rights without waiting for the Pods, and the leader needs these to release the Lease as
it stops. A hook that waits would block the removal of a release whose Pods cannot run.
*/}}
{{- define "bulkhead.keptForTheLease" }}
{{- if not (or .Values.dryRun .Values.controller.kubeconfigSecret.name) }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}

{{- /* Takes the root context, then the role's kind, name and namespace. */}}
{{- define "bulkhead.binding" -}}
{{- $self := list (first .) "controller" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with index . 3 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "bulkhead.labels" $self | nindent 4 }}
  {{- if hasSuffix "-lease" (index . 2) }}{{ include "bulkhead.keptForTheLease" (first .) }}{{ end }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "bulkhead.name" $self }}, namespace: {{ quote (first .).Release.Namespace }} }
{{- end }}
