# The least that Rouse needs. It keeps its Leases in the namespace that it runs in.
apiVersion: v1
kind: Namespace
metadata:
  name: rouse
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rouse
  namespace: rouse
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rouse
rules:
  # What it watches. A dry run needs the list and watch rules alone.
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumes, persistentvolumeclaims]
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
  # The uid of kube-system names this cluster's keys in Redis.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Binding pods and their volumes.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [patch]
  # Evicting a gang that could be bound only in part.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # Saying how things stand. Volcano's PodGroups have no status subresource.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  # Where a CRD has no status subresource, as Volcano's, the status is written to the object.
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rouse
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse}
subjects:
  - {kind: ServiceAccount, name: rouse, namespace: rouse}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rouse
  namespace: rouse
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rouse
  namespace: rouse
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: rouse}
subjects:
  - {kind: ServiceAccount, name: rouse, namespace: rouse}
