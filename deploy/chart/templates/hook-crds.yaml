{{- define "rouse.crdRules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, create]
{{- end }}

{{- if and .Values.crds.install (ne .Values.mode "shadow") }}
{{- /* Only if there is something to do, since a cluster may have no room for one more pod. */}}
{{- $missing := false }}
{{- range .Files.Get "files/crds.yaml" | fromYamlArray }}
{{- $missing = or $missing (not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" .)) }}
{{- end }}
{{- if $missing }}
{{- $hook := dict "root" . "name" "crds" "when" "pre-install,pre-upgrade" "args" (list "crds" "--apply") }}
{{ include "rouse.hook" (set $hook "clusterRules" (include "rouse.crdRules" .)) }}
{{- end }}
{{- end }}
