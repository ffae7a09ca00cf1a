{{- /* Mistakes that the schema cannot see, and that would otherwise show late or obscurely. Renders nothing. */}}
{{- $name := .Release.Name }}
{{- if or (not (regexMatch "^[a-z][-a-z0-9]*$" $name)) (regexMatch "^(y|n|yes|no|on|off|true|false|null)$" $name) }}
{{- fail (printf "the release's name %q names a Service, so it must start with a letter, have no dot, and be no YAML keyword" $name) }}
{{- end }}

{{- if contains ":" (base .Values.image.repository) }}
{{- fail "image.repository ends in a tag: give that as image.tag" }}
{{- end }}

{{- if include "rouse.schedules" . }}
{{- range (lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "").items }}
{{- $other := dig "metadata" "annotations" dict . }}
{{- $release := get $other "meta.helm.sh/release-name" }}
{{- range get $other "rouse.scheduler/scheduler-names" | splitList "," }}
{{- if and (ne $release $name) (has . (include "rouse.schedulerNames" $ | splitList ",")) }}
{{- fail (printf "the release %q already schedules as %q, and two would overfill nodes: change settings.scheduler-name" $release .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
