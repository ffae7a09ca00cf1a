{{- /* A shadow may write nothing, so Helm makes its certificate authority. One that Rouse made earlier is left alone. */}}
{{- if eq .Values.mode "shadow" }}
{{- $instance := include "rouse.instance" . }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (print $instance "-webhook") }}
{{- if or (not $stored) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $stored) .Release.Name) }}
{{- $made := genCAWithKey "rouse-shadow" 3650 (genPrivateKey "ecdsa") }}
{{- $certificate := dig "data" "ca.crt" (b64enc $made.Cert) $stored }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $instance }}-webhook
  namespace: {{ quote .Release.Namespace }}
data:
  format: {{ b64enc "1" }}
  ca.crt: {{ $certificate }}
  ca.key: {{ dig "data" "ca.key" (b64enc $made.Key) $stored }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $instance }}-authority
  namespace: {{ quote .Release.Namespace }}
data:
  format: "1"
  ca.crt: {{ b64dec $certificate | quote }}
{{- end }}
{{- end }}
