{{- if include "rouse.bundlesRedis" . }}
{{- $key := .Values.redis.passwordSecret.key }}
{{- $password := "" }}
{{- if not .Values.redis.passwordSecret.name }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "rouse.redisSecret" .) }}
{{- $password = dig "data" $key (randAlphaNum 32 | b64enc) $stored }}
apiVersion: v1
kind: Secret
metadata: {{- include "rouse.redisMetadata" . | nindent 2 }}
data:
  {{ quote $key }}: {{ quote $password }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "rouse.redisMetadata" . | nindent 2 }}
spec:
  selector: {{- include "rouse.redisSelector" . | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rouse.redisMetadata" . | nindent 2 }}
spec:
  replicas: 1
  {{- /* The old pod is stopped at once, and lingers until its room has been kept for the new one. With Recreate, other
  work could take the room first. Two that served at once would be two ledgers, so the new one is ready only later. */}}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  selector:
    matchLabels: {{- include "rouse.redisSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rouse.redisSelector" . | nindent 8 }}
      {{- with $password }}
      {{- /* Redis reads it only as it starts, and each rendering without a cluster makes another. */}}
      annotations: {checksum/password: {{ sha256sum . | quote }}}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: {{ include "rouse.priorityClass" . }}
      {{- include "rouse.pod" . | nindent 6 }}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          args: [--port, "6379", --save, "", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "rouse.redisSecret" . | quote }}, key: {{ quote $key }}}
          ports:
            - {name: redis, containerPort: 6379}
          lifecycle: {preStop: {sleep: {seconds: 2}}}
          readinessProbe: {tcpSocket: {port: redis}, initialDelaySeconds: 5, periodSeconds: 2}
          livenessProbe: {tcpSocket: {port: redis}, periodSeconds: 10}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "rouse.confined" . | nindent 10 }}
{{- end }}
