{{- /* Roles for people. Each gathers the ClusterRoles with its label, so that a site can add rules of its own. */}}
{{- if include "rouse.serves" . }}
{{- $name := .Release.Name }}
{{- $rbac := "rbac.authorization.k8s.io" }}
{{- /* A shadow changes nobody's rights. */}}
{{- $builtIn := include "rouse.schedules" . | default "false" | quote }}
{{- range list "admin" "tenant" }}
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ . }}
  annotations:
    # Deleted together with its parts, it can be made anew by the controller that aggregates it. Kept, it is emptied.
    helm.sh/resource-policy: keep
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rouse.scheduler/aggregate-to-{{ . }}: {{ $name }}}
{{- end }}
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-read-work
  labels:
    rouse.scheduler/aggregate-to-admin: {{ $name }}
    rouse.scheduler/aggregate-to-tenant: {{ $name }}
    {{ $rbac }}/aggregate-to-view: {{ $builtIn }}
rules:
  # Whoever may read a namespace's pods sees its jobs in Rouse's API.
  - apiGroups: ["", events.k8s.io]
    resources: [pods, events]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [get, list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.alibabacloud.com]
    resources: [podgroups, elasticquotas, namespacequeues, resourcepolicies]
    verbs: [get, list, watch]
---
# Not Workloads, LocalQueues, ElasticQuotas or Commands: each would let a tenant take quota that it was not given.
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-submit-work
  labels:
    rouse.scheduler/aggregate-to-tenant: {{ $name }}
    {{ $rbac }}/aggregate-to-edit: {{ $builtIn }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, update, patch, delete]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh, scheduling.alibabacloud.com]
    resources: [podgroups, namespacequeues, resourcepolicies]
    verbs: [create, update, patch, delete]
---
# For hold, release, move, priority and cancel, on every kind of job.
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-act-on-work
  labels:
    rouse.scheduler/aggregate-to-tenant: {{ $name }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups:
      [apps, batch.volcano.sh, jobset.x-k8s.io, leaderworkerset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
       workload.codeflare.dev, sparkoperator.k8s.io]
    resources:
      [deployments, statefulsets, jobs, jobsets, leaderworkersets, rayjobs, rayclusters, rayservices, mpijobs, tfjobs,
       pytorchjobs, trainjobs,
       jaxjobs, xgboostjobs, paddlejobs, appwrappers, sparkapplications]
    verbs: [get, patch, delete]
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-manage-queues
  {{- if include "rouse.schedules" . }}
  {{- /* For refusals.yaml, on an object that no tenant can forge. */}}
  annotations: {rouse.scheduler/scheduler-names: {{ include "rouse.schedulerNames" . | quote }}}
  {{- end }}
  labels:
    rouse.scheduler/aggregate-to-admin: {{ $name }}
rules:
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [resourceflavors, clusterqueues, localqueues, cohorts, admissionchecks, topologies, workloads,
       workloadpriorityclasses, provisioningrequestconfigs, multikueueconfigs, multikueueclusters]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [scheduling.volcano.sh, bus.volcano.sh, topology.volcano.sh]
    resources: [queues, namespacequeues, commands, hypernodes]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [elasticquotas, elasticquotatrees, queues]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [rouse.scheduler]
    resources: [bookings, queuepolicies]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: {{ $rbac }}/v1
kind: Role
metadata:
  name: {{ $name }}-client
  namespace: {{ quote .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  # The port https alone. A what-if that is sent by hand is a POST, which RBAC calls create.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:{{ $name }}:https"]
    verbs: [get, create]
  # The certificates by which a replica is verified. Their keys are in a Secret.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "rouse.instance" . }}-authority]
    verbs: [get]
---
apiVersion: {{ $rbac }}/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-client
  namespace: {{ quote .Release.Namespace }}
roleRef: {apiGroup: {{ $rbac }}, kind: Role, name: {{ $name }}-client}
subjects: {{ toJson .Values.rbac.clients }}
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-metrics
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
# An administrator whose kubeconfig has only a client certificate shows Rouse a short-lived token of this account.
{{- $viewer := print (include "rouse.instance" .) "-viewer" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $viewer }}
  namespace: {{ quote .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-viewer
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
{{ include "rouse.binding" (dict "root" . "kind" "ClusterRole" "name" (print $name "-viewer") "account" $viewer) }}
{{- end }}
