# For a worker cluster: the account that the manager uses.
apiVersion: v1
kind: ServiceAccount
metadata: {name: rouse-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: rouse-manager}
rules:
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups:
      [batch, jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org,
       workload.codeflare.dev, sparkoperator.k8s.io]
    resources:
      [jobs, jobsets, rayjobs, rayclusters, rayservices, mpijobs, tfjobs, pytorchjobs, trainjobs,
       jaxjobs, xgboostjobs, paddlejobs, appwrappers, sparkapplications]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: rouse-manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rouse-manager}
subjects: [{kind: ServiceAccount, name: rouse-manager, namespace: kube-system}]
