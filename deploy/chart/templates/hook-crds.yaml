{{- define "rouse.crdRules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, create]
{{- end }}

{{- if and .Values.crds.install (ne .Values.mode "shadow") }}
{{- $hook := dict "root" . "name" "crds" "when" "pre-install,pre-upgrade" "args" (list "crds" "--apply") }}
{{ include "rouse.hook" (set $hook "clusterRules" (include "rouse.crdRules" .)) }}
{{- end }}
