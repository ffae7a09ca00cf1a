{{- $monitoring := .Values.monitoring }}
{{- if include "rouse.serves" . }}
{{- if $monitoring.serviceMonitor }}
{{- $reader := print .Release.Name "-metrics" }}
{{- $instance := include "rouse.instance" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $reader }}
  namespace: {{ quote .Release.Namespace }}
---
# Kubernetes fills in the token. It is good for /metrics alone.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $reader }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {kubernetes.io/service-account.name: {{ $reader }}}
---
{{ include "rouse.binding" (dict "root" . "kind" "ClusterRole" "name" $reader "account" $reader) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "rouse.metadata" . | nindent 2 }}
    rouse.scheduler/instance: {{ quote $instance }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "rouse.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      honorLabels: true
      authorization:
        credentials: {name: {{ $reader }}, key: token}
      tlsConfig:
        serverName: {{ $instance }}.{{ .Release.Namespace }}.svc
        ca:
          configMap: {name: {{ $instance }}-authority, key: ca.crt}
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "rouse.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboards
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $monitoring.dashboardLabels }}
data: {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
