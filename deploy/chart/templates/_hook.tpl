{{/*
A Job that runs `rouse` with rights of its own, which last only as long as it does.
Takes root, name, when, args, clusterRules and, for Rouse's namespace, rules.
*/}}
{{- define "rouse.hook" }}
{{- $root := .root }}
{{- $name := printf "%s-%s" $root.Release.Name .name }}
{{- $hook := dict "helm.sh/hook" .when "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "helm.sh/hook-weight" "-1") $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote $root.Release.Namespace }}
  annotations: {{ toJson $first }}
{{- range $kind, $rules := dict "ClusterRole" .clusterRules "Role" .rules }}
{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $root.Release.Namespace }}
  {{- end }}
  annotations: {{ toJson $first }}
rules: {{- $rules | nindent 2 }}
---
{{ include "rouse.binding" (dict "root" $root "kind" $kind "name" $name "account" $name "annotations" $first) }}
{{- end }}
{{- end }}
{{- if not $root.Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  annotations: {{ toJson $first }}
{{ include "rouse.first" . }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ quote $root.Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-output-log-policy" "hook-succeeded,hook-failed") $hook | toJson }}
spec:
  backoffLimit: 1
  {{- /* One whose image cannot be pulled must not start long after Helm has given up on it. */}}
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {app.kubernetes.io/name: rouse-{{ .name }}, app.kubernetes.io/instance: {{ quote $root.Release.Name }}}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ $root.Values.priorityClassName | default $name | quote }}
      restartPolicy: Never
      {{- include "rouse.pod" $root | nindent 6 }}
      containers:
        - name: {{ .name }}
          image: {{ include "rouse.image" $root | quote }}
          imagePullPolicy: {{ $root.Values.image.pullPolicy }}
          args: {{ toJson .args }}
          resources:
            {{- /* So that it fits on a full node. It runs for seconds. */}}
            requests: {cpu: 0, memory: 0}
            limits: {memory: 1Gi}
          {{- include "rouse.confined" $root | nindent 10 }}
{{- end }}
