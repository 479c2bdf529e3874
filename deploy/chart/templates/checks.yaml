{{- /* Values that the schema cannot refuse with a useful message. */ -}}
{{- $values := .Values }}
{{- if and (or (not $values.socket.enabled) $values.controller.providerEndpoints) (not $values.tls.enabled) }}
{{- fail "without the socket, or with controller.providerEndpoints, the services meet over mutual TLS: set tls.enabled=true" }}
{{- end }}
{{- if and $values.tls.clients (not $values.tls.enabled) }}
{{- fail "tls.clients needs tls.enabled=true" }}
{{- end }}
{{- if and $values.controller.enabled (not $values.provider.enabled) (or (not $values.controller.providerEndpoints) $values.tls.issue) }}
{{- fail "a controller without this release's provider needs controller.providerEndpoints, tls.issue=false and a copy of its client Secret" }}
{{- end }}
{{- if and $values.cloud.config $values.cloud.configSecret.name }}
{{- fail "set cloud.config or cloud.configSecret.name, not both" }}
{{- end }}
{{- if and $values.provider.enabled (eq $values.cloud.provider "oci") }}
{{- if not (or $values.cloud.config $values.cloud.configSecret.name) }}
{{- fail "cloud.provider=oci needs cloud.config or cloud.configSecret.name" }}
{{- end }}
{{- if or $values.cloud.region $values.cloud.aws.roleArn }}
{{- fail "cloud.region and cloud.aws are for AWS; OCI's region and credentials are in its cloud config" }}
{{- end }}
{{- end }}
{{- if and $values.provider.enabled (include "bulkhead.mustNameCluster" .) }}
{{- with include "bulkhead.unnamed" . }}
{{- fail (printf "a hosted control plane (controller.kubeconfigSecret) with clusterCidr or controllers.service needs %s, or the provider would take the hosting cluster's ID and network and could delete its routes or change its security groups" .) }}
{{- end }}
{{- end }}
{{- if and $values.controllers.service (eq $values.cloud.provider "oci") }}
{{- fail "controllers.service is for AWS; on OCI, keep Oracle's controller for load balancers" }}
{{- end }}
{{- $scopes := list }}
{{- $places := dict }}
{{- range $values.cloud.scopes }}
{{- if or (has .name $scopes) (eq (lower .name) "default") }}
{{- fail (printf "cloud.scopes: the name %q is taken; each must be unique, and the first scope is \"default\"" .name) }}
{{- end }}
{{- if and .roleArn (eq $values.cloud.provider "oci") }}
{{- fail (printf "cloud.scopes: %s has a roleArn, which is for AWS" .name) }}
{{- end }}
{{- $place := print (lower .region) (.roleArn | default "" | regexFind ":[0-9]{12}:") }}
{{- if hasKey $places $place }}
{{- fail (printf "cloud.scopes: %s repeats %s, which is the same account in %s" .name (get $places $place) .region) }}
{{- end }}
{{- $_ := set $places $place .name }}
{{- $scopes = append $scopes .name }}
{{- end }}
{{- if and $values.controllers.tagging (not $values.tags) }}
{{- fail "controllers.tagging needs tags" }}
{{- end }}
{{- if not (has true (values $values.controllers)) }}
{{- fail "turn on one of controllers, or set controller.enabled=false" }}
{{- end }}
{{- if and $values.tracing.endpoint $values.tracing.jaeger.enabled }}
{{- fail "set tracing.endpoint or tracing.jaeger.enabled, not both" }}
{{- end }}
{{- if ne 3 (list $values.controller.adminPort $values.provider.adminPort $values.tls.port | toStrings | uniq | len) }}
{{- fail "controller.adminPort, provider.adminPort and tls.port must differ" }}
{{- end }}
{{- if and (eq (include "bulkhead.kind" .) "DaemonSet") (not $values.controlPlaneOnly) }}
{{- fail "kind=DaemonSet needs controlPlaneOnly=true, since the budget is divided between a bounded number of providers" }}
{{- end }}
{{- if $values.controller.enabled }}
{{- with include "bulkhead.badCidrs" ($values.clusterCidr | default "") }}
{{- fail (print "clusterCidr: " .) }}
{{- end }}
{{- end }}
{{- if $values.provider.enabled }}
{{- range $name, $share := pick $values.provider "readShare" "writeShare" }}
{{- if not (kindIs "invalid" $share) }}
{{- with include "bulkhead.badShare" (toString $share) }}
{{- fail (printf "provider.%s: %s" $name .) }}
{{- end }}
{{- end }}
{{- end }}
{{- $actions := get (.Files.Get "files/actions.yaml" | fromYaml) $values.cloud.provider }}
{{- $budget := regexReplaceAll `^\x{feff}+` ($values.provider.budget | default "") "" }}
{{- range $index, $line := regexSplit `\r\n|\r|\n` $budget -1 }}
{{- with regexSplit "[#;]" $line 2 | first | default "" | trim }}
{{- with include "bulkhead.badBudgetLine" (list $actions .) }}
{{- fail (printf "provider.budget, line %d: %s" (add1 $index) .) }}
{{- end }}
{{- end }}
{{- end }}
{{- include "bulkhead.checkPool" . }}
{{- end }}
{{- $names := list "controller" }}
{{- range $values.tls.clients }}
{{- if has .name $names }}
{{- fail (printf "tls.clients: the name %q is taken; a name is an identity, so each must be unique" .name) }}
{{- end }}
{{- $names = append $names .name }}
{{- end }}
