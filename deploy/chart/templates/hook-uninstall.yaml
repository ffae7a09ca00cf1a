{{- define "rouse.uninstallClusterRules" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "rouse.instance" . | quote }}]
  verbs: [get, delete]
# Whether Kueue or Volcano is running.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [c1f6bfd2.kueue.x-k8s.io, volcano, vc-controller-manager]
  verbs: [list]
# Giving up the queues.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [rouse-queues]
  verbs: [get, delete]
# Finalizers and gates.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [resourceflavors, clusterqueues, localqueues, cohorts, admissionchecks, topologies, workloads]
  verbs: [list, patch]
- apiGroups: [scheduling.volcano.sh]
  resources: [queues, namespacequeues]
  verbs: [list, patch]
# Telling the work that is left waiting.
- apiGroups:
    [batch, jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
     workload.codeflare.dev, sparkoperator.k8s.io]
  resources:
    [jobs, jobsets, rayjobs, rayclusters, rayservices, mpijobs, tfjobs, pytorchjobs, trainjobs,
     jaxjobs, xgboostjobs, paddlejobs, appwrappers, sparkapplications]
  verbs: [list]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
{{- end }}

{{- define "rouse.uninstallRules" -}}
- apiGroups: [apps]
  resources: [deployments/scale]
  resourceNames: [{{ .Release.Name }}]
  verbs: [patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, delete]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "rouse.instance" . }}-webhook]
  verbs: [get, delete]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "rouse.instance" . }}-authority]
  verbs: [get, delete]
{{- end }}

{{- /* Not without a cluster: whoever applies the output of `helm template` would run it at once. */}}
{{- if and (include "rouse.schedules" .) (lookup "v1" "Namespace" "" "kube-system") }}
{{- $args := list "uninstall" "--deployment" .Release.Name "--namespace" .Release.Namespace }}
{{- $args = concat $args (list "--instance" (include "rouse.instance" .)) }}
{{- range include "rouse.schedulerNames" . | splitList "," }}{{ $args = concat $args (list "--scheduler-name" .) }}{{ end }}
{{- if .Values.uninstall.liftGates }}{{ $args = append $args "--lift-gates" }}{{ end }}
{{- $hook := dict "root" . "name" "uninstall" "when" "pre-delete" "args" $args "rules" (include "rouse.uninstallRules" .) }}
{{ include "rouse.hook" (set $hook "clusterRules" (include "rouse.uninstallClusterRules" .)) }}
---
{{- /* Helm puts this empty Deployment in place of the real one just before it creates the Job. The replicas then stop
while they still have their rights, and the Job gets the place of one even where every node is at its limit of pods. */}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "rouse.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  replicas: 0
  selector:
    matchLabels: {{- include "rouse.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rouse.selector" . | nindent 8 }}
    spec:
      {{- include "rouse.pod" . | nindent 6 }}
      containers:
        - name: rouse
          image: {{ include "rouse.image" . | quote }}
          {{- include "rouse.confined" . | nindent 10 }}
{{- end }}
