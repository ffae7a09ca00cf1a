apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rouse.metadata" . | nindent 2 }}
spec:
  replicas: {{ include "rouse.schedules" . | empty | ternary 1 .Values.replicas }}
  {{- /* A full cluster has no room for a further pod, so each new one takes the room of an old one. */}}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels: {{- include "rouse.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rouse.selector" . | nindent 8 }}
      {{- /* As an annotation, the Configuration changes together with the pods. */}}
      {{- $kueue := .Values.kueueConfig | empty | ternary dict (dict "rouse.scheduler/kueue-config" (toJson .Values.kueueConfig)) }}
      annotations: {{ merge dict $kueue .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ include "rouse.priorityClass" . }}
      terminationGracePeriodSeconds: 30
      {{- include "rouse.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "rouse.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: rouse
          image: {{ include "rouse.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [{{ include "rouse.serves" . | empty | ternary "topology" "run" }}]
          env:
            {{- include "rouse.settings" . | trim | nindent 12 }}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- range $name, $value := .Values.otel }}
            - {name: {{ $name }}, value: {{ include "rouse.text" $value }}}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{ toJson .Values.resources }}
          {{- include "rouse.confined" . | nindent 10 }}
          {{- if include "rouse.serves" . }}
          ports:
            - {name: https, containerPort: 8080}
            {{- if include "rouse.hasWebhook" . }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: https, scheme: HTTPS}, periodSeconds: 3, timeoutSeconds: 5}
          {{- /* Until the Service has stopped sending it calls. */}}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if include "rouse.redisSecret" . }}
            - {name: redis, mountPath: /etc/rouse/redis, readOnly: true}
            {{- end }}
            {{- if .Values.kueueConfig }}
            - {name: kueue, mountPath: /etc/rouse/kueue, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- /* Python's ssl loads keys from files only. */}}
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- with include "rouse.redisSecret" . }}
        - name: redis
          secret:
            secretName: {{ quote . }}
            items: [{key: {{ quote $.Values.redis.passwordSecret.key }}, path: password}]
        {{- end }}
        {{- if .Values.kueueConfig }}
        - name: kueue
          downwardAPI:
            items: [{path: config.json, fieldRef: {fieldPath: "metadata.annotations['rouse.scheduler/kueue-config']"}}]
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if include "rouse.schedules" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "rouse.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* A replica that is not ready must not hold up a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "rouse.selector" . | nindent 6 }}
{{- end }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "rouse.priorityClass" . }}
{{ include "rouse.first" . }}
{{- end }}
