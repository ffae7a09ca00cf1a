{{- if include "rouse.serves" . }}
apiVersion: v1
kind: Service
metadata: {{- include "rouse.metadata" . | nindent 2 }}
    rouse.scheduler/instance: {{ include "rouse.instance" . | quote }}
spec:
  selector: {{- include "rouse.selector" . | nindent 4 }}
  publishNotReadyAddresses: {{ .Values.service.publishNotReadyAddresses }}
  ports:
    - {name: https, port: 8080, targetPort: https}
    {{- if include "rouse.hasWebhook" . }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- end }}
{{- if and (include "rouse.hasWebhook" .) (not .Values.rbac.anyInstance) }}
---
# Rouse fills in the entries. It may not create this object, so once Helm has deleted it no replica can put it back.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "rouse.instance" . | quote }}
  labels:
    rouse.scheduler/instance: {{ include "rouse.instance" . | quote }}
{{- end }}
