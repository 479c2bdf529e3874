{{/*
What the services accept at their start, so that Helm refuses the rest at once. A test gives the
same inputs to both. Each template gives the cause of a refusal, or nothing.
*/}}

{{- /* Takes a text, such as 0.1, 1/30 or 5%. */}}
{{- define "bulkhead.badShare" -}}
{{- $parts := list . "1" }}
{{- if hasSuffix "%" . }}{{ $parts = list (trimSuffix "%" .) "100" }}
{{- else if contains "/" . }}{{ $parts = regexSplit "/" . 2 }}
{{- end }}
{{- $numbers := list }}
{{- range $parts }}
  {{- $number := regexFind `^\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$` (trim .) | float64 }}
  {{- /* The smallest normal float. */}}
  {{- if ge $number 2.2250738585072014e-308 }}{{ $numbers = append $numbers $number }}{{ end }}
{{- end }}
{{- $valid := eq (len $numbers) 2 }}
{{- if $valid }}
  {{- /* The quotient is at most 1, and does not round to 0. */}}
  {{- $valid = and (le (first $numbers) (last $numbers)) (ge (first $numbers) (mulf (last $numbers) 5e-324)) }}
{{- end }}
{{- if not $valid }}
  {{- printf "%q is not a share; give a number above 0 and at most 1, such as 0.1, 1/30 or 5%%" . }}
{{- end }}
{{- end }}

{{- /* Takes the cloud's actions and a line of the budget, without its comment. */}}
{{- define "bulkhead.badBudgetLine" -}}
{{- $keys := concat (list "read-share" "write-share" "pool-share") (first .) }}
{{- $sides := regexSplit "[=:]" (last .) 2 }}
{{- $key := first $sides | trim }}
{{- if ne (len $sides) 2 }}
  {{- printf "%q is not KEY = SHARE, such as read-share = 0.1" (last .) }}
{{- else if not (and (regexMatch "^[[:ascii:]]+$" $key) (join " " $keys | lower | splitList " " | has (lower $key))) }}
  {{- printf "%q is not a key; give one of %s" $key (join ", " $keys) }}
{{- else }}
  {{- include "bulkhead.badShare" (last $sides | trim | trimAll `"'`) }}
{{- end }}
{{- end }}

{{- /* Takes a text: nothing, one CIDR, or one of each IP family. */}}
{{- define "bulkhead.badCidrs" -}}
{{- $families := list }}
{{- $cause := "" }}
{{- range trim . | empty | ternary list (splitList "," .) }}
  {{- $family := include "bulkhead.cidrFamily" (trim .) }}
  {{- if not $family }}
    {{- $cause = printf "%q is not a CIDR such as 10.244.0.0/16" . }}
  {{- else if has $family $families }}
    {{- $cause = $cause | default "give one CIDR, or one of each IP family" }}
  {{- end }}
  {{- $families = append $families $family }}
{{- end }}
{{- $cause }}
{{- end }}

{{- /* Takes a text. Gives IPv4, IPv6, or nothing if it is not a CIDR. */}}
{{- define "bulkhead.cidrFamily" -}}
{{- $octet := `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)` }}
{{- $ipv4 := printf `%s(\.%s){3}` $octet $octet }}
{{- $group := "[[:xdigit:]]{1,4}" }}
{{- $groups := printf "(%s(:%s)*)?" $group $group }}
{{- $length := splitList "/" . | last | atoi }}
{{- if regexMatch (printf `^%s/\d{1,2}$` $ipv4) . }}
  {{- if le $length 32 }}IPv4{{ end }}
{{- else if le $length 128 }}
  {{- /* An IPv4 address at the end stands for two groups. */}}
  {{- $text := regexReplaceAll (printf ":%s/" $ipv4) . ":0:0/" }}
  {{- $count := regexFindAll $group (splitList "/" $text | first) -1 | len }}
  {{- $full := and (eq $count 8) (regexMatch (printf `^%s/\d{1,3}$` $groups) $text) }}
  {{- $short := and (lt $count 8) (regexMatch (printf `^%s::%s/\d{1,3}$` $groups $groups) $text) }}
  {{- if or $full $short }}IPv6{{ end }}
{{- end }}
{{- end }}
