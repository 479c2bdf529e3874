{{/* How the controller, and so `helm test`, reaches a provider. Each template takes the root context. */}}

{{- define "bulkhead.overSocket" -}}
{{ if and .Values.socket.enabled (not .Values.controller.providerEndpoints) }}yes{{ end }}
{{- end }}

{{- define "bulkhead.besideProvider" -}}
{{ if and (or .Values.socket.enabled .Values.hostNetwork) (not .Values.controller.providerEndpoints) }}yes{{ end }}
{{- end }}

{{- define "bulkhead.linkArgs" -}}
{{- if include "bulkhead.overSocket" . -}}
- --provider-endpoint=unix:/run/bulkhead/provider.sock
{{- else }}
{{- $host := include "bulkhead.besideProvider" . | empty | ternary (include "bulkhead.providerDnsName" .) "127.0.0.1" }}
{{- range .Values.controller.providerEndpoints | default (list (printf "https://%s:%v" $host .Values.tls.port)) -}}
- {{ print "--provider-endpoint=" . | quote }}
{{ end -}}
- --provider-tls-cert=/etc/bulkhead/tls/tls.crt
- --provider-tls-key=/etc/bulkhead/tls/tls.key
- --provider-tls-ca=/etc/bulkhead/tls/ca.crt
{{- if .Values.provider.enabled }}
- --provider-tls-server-name={{ include "bulkhead.providerDnsName" . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "bulkhead.linkMount" -}}
{{- if include "bulkhead.overSocket" . -}}
- { name: socket, mountPath: /run/bulkhead, readOnly: true }
{{- else -}}
- { name: tls, mountPath: /etc/bulkhead/tls, readOnly: true }
{{- end }}
{{- end }}

{{- define "bulkhead.linkVolume" -}}
{{- if include "bulkhead.overSocket" . }}
{{- include "bulkhead.socketVolume" . }}
{{- else -}}
- name: tls
  secret: { secretName: {{ include "bulkhead.name" (list . "client-controller") }} }
{{- end }}
{{- end }}

{{- define "bulkhead.socketVolume" -}}
- name: socket
  hostPath: { path: {{ .Values.socket.hostPath | quote }}, type: DirectoryOrCreate }
{{- end }}
