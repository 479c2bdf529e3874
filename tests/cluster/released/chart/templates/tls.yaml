{{- if and .Values.tls.enabled .Values.provider.enabled }}
{{- $self := list . "provider" }}
{{- $name := include "bulkhead.name" $self }}
{{- $tls := .Values.tls }}
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
  {{- with $tls.serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $tls.serviceType }}
  selector:
    {{- include "bulkhead.selector" $self | nindent 4 }}
  ports:
    - { name: grpc, port: {{ $tls.port }}, targetPort: grpc }
{{- if $tls.issue }}
{{- $caName := include "bulkhead.name" (list . "ca") }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $caName).data }}
{{- $ca := dict }}
{{- if $kept }}
{{- $ca = buildCustomCert (get $kept "tls.crt") (get $kept "tls.key") }}
{{- else }}
{{- $ca = genCAWithKey $caName 36500 (genPrivateKey "ecdsa") }}
{{- end }}
{{- $days := int $tls.validityDays }}
{{- $dnsName := include "bulkhead.providerDnsName" . }}
{{- $dnsNames := concat (list $name (trimSuffix ".svc" $dnsName) $dnsName (print $dnsName ".cluster.local") "localhost") $tls.extraDnsNames }}
{{- $serving := genSignedCertWithKey $dnsName (list "127.0.0.1") $dnsNames $days $ca (genPrivateKey "ecdsa") }}
{{- $secrets := list (list $caName .Release.Namespace $ca) (list (print $name "-tls") .Release.Namespace $serving) }}
{{- range prepend $tls.clients (dict "name" "controller") }}
{{- $cert := genSignedCertWithKey .name nil nil $days $ca (genPrivateKey "ecdsa") }}
{{- $secretName := include "bulkhead.name" (list $ (print "client-" .name)) }}
{{- $secrets = append $secrets (list $secretName (.namespace | default $.Release.Namespace) $cert) }}
{{- end }}
{{- range $secrets }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ first . }}
  namespace: {{ index . 1 | quote }}
  labels:
    {{- include "bulkhead.labels" $self | nindent 4 }}
data:
  tls.crt: {{ (last .).Cert | b64enc }}
  tls.key: {{ (last .).Key | b64enc }}
  ca.crt: {{ $ca.Cert | b64enc }}
{{- end }}
{{- end }}
{{- end }}
