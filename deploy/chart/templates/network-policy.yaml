{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "rouse.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "rouse.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if include "rouse.serves" . }}
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.httpFrom }}
      from:
        - podSelector:
            matchLabels: {{- include "rouse.selector" $ | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
    {{- if include "rouse.hasWebhook" . }}
    {{- /* No selector matches the API server. */}}
    - ports: [{port: 9443}]
    {{- end }}
{{- if include "rouse.bundlesRedis" . }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "rouse.redisMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "rouse.redisSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        - podSelector:
            matchLabels: {{- include "rouse.selector" . | nindent 14 }}
{{- end }}
{{- end }}
