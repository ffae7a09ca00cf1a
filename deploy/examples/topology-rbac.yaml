# All that `rouse topology` needs when it runs alone. deploy/rbac.yaml covers it inside the scheduler.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rouse-topology
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rouse-topology
rules:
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rouse-topology
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-topology}
subjects:
  - {kind: ServiceAccount, name: rouse-topology, namespace: kube-system}
