{{/*
The budget pool. Each template but the last takes the root context. provider.pool is missing after
--reuse-values from an older release, hence the defaults.
*/}}

{{- define "bulkhead.poolArgs" -}}
{{- $pool := .Values.provider.pool | default dict }}
{{- if $pool.store }}
{{- range $flag, $value := dict "budget-store" $pool.store "pool-share" $pool.share "pool-name" $pool.name }}
{{- if $value }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- if ($pool.passwordSecret).name }}
- --budget-store-password-file=/etc/bulkhead/pool/password
{{- end }}
{{- if ($pool.caSecret).name }}
- --budget-store-ca=/etc/bulkhead/pool/ca.crt
{{- end }}
{{- end }}
{{- end }}

{{- /* The sources of a projected volume, or nothing. */}}
{{- define "bulkhead.poolSecrets" -}}
{{- $pool := .Values.provider.pool | default dict }}
{{- range $file, $secret := dict "password" $pool.passwordSecret "ca.crt" $pool.caSecret }}
{{- if and $pool.store ($secret).name }}
- secret: { name: {{ quote $secret.name }}, items: [{ key: {{ $secret.key | default $file | quote }}, path: {{ $file }} }] }
{{- end }}
{{- end }}
{{- end }}

{{- /* Fails on what the provider would refuse, and on shares that are more than the account. */}}
{{- define "bulkhead.checkPool" -}}
{{- $provider := .Values.provider }}
{{- $pool := $provider.pool | default dict }}
{{- if $pool.store }}
  {{- /* It may hold a password by mistake, so no message repeats it. */}}
  {{- if not (regexMatch `^rediss?://([^:@/?#\s]+@)?([\w.-]+|\[[[:xdigit:]:.]+\])(:\d{1,5})?(/\d*)?$` $pool.store) }}
    {{- fail "provider.pool.store: give redis://HOST:PORT, or rediss://HOST:PORT for TLS. A password belongs in provider.pool.passwordSecret" }}
  {{- else if gt (regexFind `:\d+(/\d*)?$` $pool.store | regexFind `\d+` | atoi) 65535 }}
    {{- fail "provider.pool.store: the port is above 65535" }}
  {{- else if and (contains "@" $pool.store) (not ($pool.passwordSecret).name) }}
    {{- fail "provider.pool.store names a user, so it needs provider.pool.passwordSecret" }}
  {{- else if and ($pool.caSecret).name (not (hasPrefix "rediss:" $pool.store)) }}
    {{- fail "provider.pool.caSecret is for TLS, so provider.pool.store must begin with rediss://" }}
  {{- end }}
  {{- if not (kindIs "invalid" $pool.share) }}
    {{- with include "bulkhead.badShare" (toString $pool.share) }}
      {{- fail (print "provider.pool.share: " .) }}
    {{- end }}
  {{- end }}
  {{- /* The provider's defaults, then the values, then the budget file. */}}
  {{- $shares := dict "read-share" ($provider.readShare | default 0.25) "write-share" ($provider.writeShare | default 0.5) "pool-share" ($pool.share | default 0.5) }}
  {{- range regexFindAll `[^\r\n\x{feff}]+` ($provider.budget | default "") -1 }}
    {{- $sides := regexSplit "[=:]" (regexSplit "[#;]" . 2 | first | default "") 2 }}
    {{- if eq (len $sides) 2 }}
      {{- $_ := set $shares (first $sides | trim | lower) (last $sides | trim | trimAll `"'`) }}
    {{- end }}
  {{- end }}
  {{- $clusters := $pool.clusters | default 1 }}
  {{- $pooled := get $shares "pool-share" }}
  {{- range $key, $own := omit $shares "pool-share" }}
    {{- $total := mulf $clusters (include "bulkhead.shareValue" $own) | addf (include "bulkhead.shareValue" $pooled) }}
    {{- if gt $total 1.000001 }}
      {{- fail (printf "the shares add up to %.1f%% of the account: provider.pool.share (%v), plus provider.pool.clusters (%v) times each one's %s (%v). Lower one of them" (mulf $total 100) $pooled $clusters $key $own) }}
    {{- end }}
  {{- end }}
{{- else if or $pool.share $pool.name ($pool.passwordSecret).name ($pool.caSecret).name }}
  {{- fail "the other values of provider.pool need provider.pool.store" }}
{{- end }}
{{- end }}

{{- /* Takes a valid share, and gives it as a number. */}}
{{- define "bulkhead.shareValue" -}}
{{- $parts := toString . | replace "%" "/100" | splitList "/" }}
{{- divf (first $parts | trim | float64) (append (rest $parts) "1" | first | trim | float64) }}
{{- end }}
