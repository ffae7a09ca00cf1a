{{/* Each of these four is "true" or empty. */}}
{{- define "rouse.schedules" }}{{ if eq .Values.mode "scheduler" }}true{{ end }}{{ end }}
{{- define "rouse.serves" }}{{ if ne .Values.mode "topology" }}true{{ end }}{{ end }}
{{- define "rouse.hasWebhook" }}{{ if .Values.webhook.enabled }}{{ include "rouse.schedules" . }}{{ end }}{{ end }}
{{- define "rouse.bundlesRedis" }}
{{- if and .Values.redis.bundled (not .Values.redis.url) }}{{ include "rouse.schedules" . }}{{ end }}
{{- end }}

{{/* Not the first scheduler name, as in Rouse: editing those must not start a second instance beside the first. */}}
{{- define "rouse.instance" }}{{ .Values.settings.instance | default .Release.Name }}{{ end }}

{{- define "rouse.schedulerNames" }}{{ get .Values.settings "scheduler-name" | default (list "rouse") | join "," }}{{ end }}

{{- define "rouse.redisSecret" }}
{{- if include "rouse.bundlesRedis" . }}
{{- .Values.redis.passwordSecret.name | default (print .Release.Name "-redis") }}
{{- else if and .Values.redis.url (include "rouse.schedules" .) }}
{{- .Values.redis.passwordSecret.name }}
{{- end }}
{{- end }}

{{- define "rouse.image" }}
{{- $why := "image.repository is empty. No image is published: build deploy/Dockerfile, push it, and name it there" }}
{{- required $why .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "rouse.selector" -}}
app.kubernetes.io/name: rouse
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rouse.redisSelector" -}}
app.kubernetes.io/name: rouse-redis
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rouse.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "rouse.selector" . | nindent 2 }}
{{- end }}

{{- define "rouse.redisMetadata" -}}
name: {{ .Release.Name }}-redis
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "rouse.redisSelector" . | nindent 2 }}
{{- end }}

{{/* A value for a variable. Helm reads numbers as floats, and `quote` alone would write a million as 1e+06. */}}
{{- define "rouse.text" }}
{{- if kindIs "slice" . }}{{ join "," . | quote }}{{ else if kindIs "float64" . }}{{ toJson . | quote }}{{ else }}{{ quote . }}{{ end }}
{{- end }}

{{/* As variables. With a ConfigMap, a pod of the old template that started during an upgrade would get the new ones. */}}
{{- define "rouse.settings" }}
{{- $settings := dict "instance" (include "rouse.instance" .) "namespace" .Release.Namespace }}
{{- $host := .Values.ipv6 | empty | ternary "" "[::]" }}
{{- if include "rouse.serves" . }}
{{- $_ := set $settings "listen" (print $host ":8080") }}
{{- else if not (get .Values.settings "topology-level") }}
{{- fail "the mode topology needs settings.topology-level: the node labels above the host, the widest first" }}
{{- end }}
{{- if eq .Values.mode "shadow" }}
{{- $_ := set $settings "dry-run" true }}
{{- else if include "rouse.bundlesRedis" . }}
{{- $_ := set $settings "redis-url" (printf "redis://%s-redis:6379" .Release.Name) }}
{{- else if and .Values.redis.url (include "rouse.schedules" .) }}
{{- $_ := set $settings "redis-url" .Values.redis.url }}
{{- end }}
{{- if include "rouse.redisSecret" . }}
{{- $_ := set $settings "redis-password-file" "/etc/rouse/redis/password" }}
{{- end }}
{{- if .Values.kueueConfig }}
{{- $_ := set $settings "kueue-config" "/etc/rouse/kueue/config.json" }}
{{- end }}
{{- if include "rouse.hasWebhook" . }}
{{- $_ := merge $settings (dict "webhook-listen" (print $host ":9443") "webhook-service" .Release.Name) }}
{{- end }}
{{- range $key, $value := merge $settings .Values.settings }}
- name: ROUSE_{{ $key | upper | replace "-" "_" }}
  value: {{ include "rouse.text" $value }}
{{- end }}
{{- end }}

{{/* What all pods share. With the next, it meets the pod security level `restricted`. */}}
{{- define "rouse.pod" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  {{- with .Values.runAsUser }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "rouse.confined" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "rouse.priorityClass" }}{{ .Values.priorityClassName | default (print .Release.Name "-first") | quote }}{{ end }}

{{/* The rest of a PriorityClass whose pods are placed before all workloads, and evict none. */}}
{{- define "rouse.first" -}}
value: 1000000000
preemptionPolicy: Never
description: For the pods of the Rouse scheduler alone.
{{- end }}

{{/* Binds the role of this kind and name to a ServiceAccount. Takes root, kind, name, namespace and account. */}}
{{- define "rouse.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- if eq .kind "Role" }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account | default .root.Release.Name }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
