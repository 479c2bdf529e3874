{{/* How the provider learns of its cloud and cluster. Each template takes the root context. */}}

{{- /* The source of the volume that holds the cloud-config. */}}
{{- define "bulkhead.cloudConfigSecret" -}}
{{- $given := .Values.cloud.configSecret }}
{{- $keys := list (and $given.name $given.key | default "cloud.conf") }}
{{- if and $given.name (not $given.key) (eq .Values.cloud.provider "oci") }}
  {{- /* Oracle's key, unless the Secret has the one that the first release's chart mounted. */}}
  {{- $keys = list "cloud-provider.yaml" "cloud.conf" }}
  {{- with (lookup "v1" "Secret" .Release.Namespace $given.name).data }}
    {{- $keys = list (hasKey . "cloud.conf" | ternary "cloud.conf" "cloud-provider.yaml") }}
  {{- end }}
{{- end -}}
secretName: {{ $given.name | default (include "bulkhead.name" (list . "cloud-config")) | quote }}
{{- if rest $keys }}
# The kubelet skips a key that the Secret lacks, and of two it keeps the last.
optional: true
{{- end }}
items:
  {{- range $keys }}
  - { key: {{ quote . }}, path: cloud.conf }
  {{- end }}
{{- end }}

{{- /*
A provider in a hosting cluster would take that cluster's tag and VPC from its own instance, and
delete its routes or put load balancers in its network.
On OCI the route tables are always named.
*/}}
{{- define "bulkhead.mustNameCluster" -}}
{{- $values := .Values }}
{{- $hasCidr := or ($values.clusterCidr | default "" | trim) (contains "--cluster-cidr" (join " " $values.controller.extraArgs)) }}
{{- if and $values.controller.kubeconfigSecret.name (or $hasCidr $values.controllers.service) (eq $values.cloud.provider "aws") }}yes{{ end }}
{{- end }}

{{- /* Takes one entry of cloud.scopes instead. */}}
{{- define "bulkhead.scopeFlag" -}}
--scope=name={{ .name }},region={{ .region }}
{{- with .roleArn }},role-arn={{ . }}{{ end }}
{{- with .vpcId }},vpc-id={{ . }}{{ end }}
{{- with .endpoint }},endpoint={{ . }}{{ end }}
{{- end }}

{{- /* The values that must be set and are not. What a Secret holds is left to the provider. */}}
{{- define "bulkhead.unnamed" -}}
{{- $cloud := .Values.cloud }}
{{- $flags := join " " .Values.provider.extraArgs }}
{{- $missing := list }}
{{- range list (list "clusterId" "cluster-id" "KubernetesCluster(ID|Tag)") (list "vpcId" "vpc-id" "VPC") }}
  {{- $inFlags := regexMatch (printf "--%s=[^ ]" (index . 1)) $flags }}
  {{- $inFile := regexMatch (printf `(?i)(^|[\r\n\]])\s*%s[ \t]*=[ \t"]*[^\s"#;]` (last .)) ($cloud.config | default "") }}
  {{- if not (or (get $cloud (first .) | trim) $inFlags $inFile $cloud.configSecret.name) }}
    {{- $missing = append $missing (print "cloud." (first .)) }}
  {{- end }}
{{- end }}
{{- join " and " $missing }}
{{- end }}
