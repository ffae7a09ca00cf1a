{{- /* Rouse's own rights. After a change, run deploy/render-rbac.sh. */}}
{{- $name := .Release.Name -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
{{- if include "rouse.serves" . }}
  # What it watches.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims, limitranges]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch]
  - apiGroups: [topology.node.k8s.io, scheduling.koordinator.sh, scheduling.alibabacloud.com]
    resources: [noderesourcetopologies, devices, resourcepolicies]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources:
      [resourceflavors, clusterqueues, localqueues, cohorts, admissionchecks, topologies, workloads,
       workloadpriorityclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues, namespacequeues]
    verbs: [list, watch]
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [elasticquotas, elasticquotatrees, queues]
    verbs: [list, watch]
  - apiGroups:
      [batch, apps, jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
       workload.codeflare.dev, sparkoperator.k8s.io]
    resources:
      [jobs, deployments, statefulsets, jobsets, rayjobs, rayclusters, rayservices, mpijobs, tfjobs, pytorchjobs,
       trainjobs, trainingruntimes, clustertrainingruntimes,
       jaxjobs, xgboostjobs, paddlejobs, appwrappers, sparkapplications]
    verbs: [list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [provisioningrequestconfigs, multikueueconfigs, multikueueclusters]
    verbs: [list, watch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [list, watch]
  - apiGroups: [rouse.scheduler]
    resources: [bookings, queuepolicies]
    verbs: [list, watch]
  # Whether Kueue or Volcano is still running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [c1f6bfd2.kueue.x-k8s.io, volcano, vc-controller-manager]
    verbs: [list, watch]
  # Whether a node autoscaler is running.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cluster-autoscaler]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  # Who calls its API, and what they may see. Neither is stored.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
{{- else }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes/status]
    verbs: [patch]
{{- end }}
{{- if include "rouse.schedules" . }}
  # A dry run needs none of the rest.
  # The uid of kube-system names this cluster's keys in Redis.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The Lease in kube-system that gives the queues to one instance.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [rouse-queues]
    verbs: [list, watch, create, update]
  # Binding pods and their volumes.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  # Evicting victims and gangs that could be bound only in part, and lifting the gate of admitted pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, update, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Starting and suspending jobs, and keeping their Workloads.
  - apiGroups:
      [batch, jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
       workload.codeflare.dev, sparkoperator.k8s.io]
    resources:
      [jobs, jobsets, rayjobs, rayclusters, rayservices, mpijobs, tfjobs, pytorchjobs, trainjobs,
       jaxjobs, xgboostjobs, paddlejobs, appwrappers, sparkapplications]
    verbs: [get, update, patch{{ if or (hasKey .Values.settings "keep-deactivated") .Values.kueueConfig }}, delete{{ end }}]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [update, patch]
  - apiGroups: [apps, leaderworkerset.x-k8s.io]
    resources: [deployments, statefulsets, leaderworkersets]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [update, patch]
  # Volcano's Commands, which are deleted once carried out.
  - apiGroups: [bus.volcano.sh]
    resources: [commands]
    verbs: [get, delete]
  # Removing the finalizers that Kueue and Volcano left, and marking a queue that closed with its parent.
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, clusterqueues, localqueues, cohorts, admissionchecks, topologies]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues, namespacequeues]
    verbs: [patch]
  # Saying how things stand.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [update, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues/status, localqueues/status, cohorts/status]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups/status, queues/status, namespacequeues/status]
    verbs: [patch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups/status, elasticquotas/status, elasticquotatrees/status]
    verbs: [patch]
  - apiGroups: [rouse.scheduler]
    resources: [bookings/status, queuepolicies/status]
    verbs: [patch]
  # Where a CRD has no status subresource, as that of Volcano's PodGroup, the status is written to the object.
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups, elasticquotas, elasticquotatrees]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups, podgroups/status]
    verbs: [patch]
  # Allocating devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [get, update, patch]
  # The claims of extended resources that DRA backs.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create]
{{- if .Values.rbac.hami }}
  # The lock by which HAMi's device plugin learns which pod it serves.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
{{- end }}
  # Discovering HyperNodes.
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes, hypernodes/status]
    verbs: [get, create, update, patch, delete]
  # Admission checks: asking for nodes, and copying back the status of jobs that run on other clusters.
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, multikueueclusters/status]
    verbs: [patch]
  - apiGroups: [autoscaling.x-k8s.io]
    resources: [provisioningrequests]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get, list, watch, create, delete]
  - apiGroups:
      [jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
       workload.codeflare.dev, sparkoperator.k8s.io]
    resources:
      [jobsets/status, rayjobs/status, rayclusters/status, rayservices/status, mpijobs/status, tfjobs/status,
       pytorchjobs/status, trainjobs/status, jaxjobs/status, xgboostjobs/status, paddlejobs/status, appwrappers/status]
    verbs: [update]
{{- end }}
---
{{ include "rouse.binding" (dict "root" . "kind" "ClusterRole" "name" $name) }}
{{- if include "rouse.serves" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-gpus
  namespace: kube-system
rules:
  # The links and the health of GPUs, as ACK's device plugins publish them.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch]
---
{{ include "rouse.binding" (dict "root" . "kind" "Role" "name" (print $name "-gpus") "namespace" "kube-system") }}
{{- end }}
{{- if include "rouse.schedules" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, update, delete]
  # Usage history, daily totals, learned run times, and the authority's certificates.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  # The kubeconfigs of worker clusters.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
---
{{ include "rouse.binding" (dict "root" . "kind" "Role" "name" $name) }}
{{- if get .Values.settings "managed-resources" }}
---
# Needed only with managed-resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-managed-resources
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, workloadpriorityclasses]
    verbs: [create, update]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [delete]
---
{{ include "rouse.binding" (dict "root" . "kind" "ClusterRole" "name" (print $name "-managed-resources")) }}
{{- end }}
{{- end }}
{{- if include "rouse.hasWebhook" . }}
---
# Needed only with webhook-listen. Whoever may register a webhook can read and alter what others write.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-webhook
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    {{- if .Values.rbac.anyInstance }}
    verbs: [list, watch, create, update]
    {{- else }}
    resourceNames: [{{ include "rouse.instance" . | quote }}]
    verbs: [list, watch, update]
    {{- end }}
---
{{ include "rouse.binding" (dict "root" . "kind" "ClusterRole" "name" (print $name "-webhook")) }}
{{- end }}
{{- if include "rouse.serves" . }}
---
# The certificate authority, for the API off loopback and for the webhook. A dry run only reads it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-authority
  namespace: {{ quote .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    {{- if not .Values.rbac.anyInstance }}
    resourceNames: [{{ include "rouse.instance" . }}-webhook]
    {{- end }}
    verbs: [list, watch{{ if include "rouse.schedules" . }}, update{{ end }}]
  {{- if include "rouse.schedules" . }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # A new label makes the Prometheus Operator read a renewed authority.
  - apiGroups: [monitoring.coreos.com]
    resources: [servicemonitors]
    verbs: [list, patch]
  {{- end }}
---
{{ include "rouse.binding" (dict "root" . "kind" "Role" "name" (print $name "-authority")) }}
{{- end }}
