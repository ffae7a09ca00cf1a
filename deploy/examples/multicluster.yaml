# For the manager: the jobs of this queue run in a worker cluster. There, apply multicluster-worker-rbac.yaml and make a
# LocalQueue of the same namespace and name. Here, put a kubeconfig for that account in Rouse's namespace:
#   kubectl -n rouse create secret generic east --from-file=kubeconfig=east.kubeconfig
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueCluster
metadata: {name: multicluster-east}
spec:
  clusterSource:
    kubeConfig: {locationType: Secret, location: east}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: MultiKueueConfig
metadata: {name: multicluster-workers}
spec:
  clusters: [multicluster-east]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: multicluster-dispatch}
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters: {apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: multicluster-workers}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: multicluster}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: multicluster}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: multicluster-dispatch}]
  resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: multicluster, resources: [{name: cpu, nominalQuota: 64}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: multicluster}
spec: {clusterQueue: multicluster}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: roam
  labels: {kueue.x-k8s.io/queue-name: multicluster}
spec:
  suspend: true
  managedBy: kueue.x-k8s.io/multikueue  # The webhook adds this line and the one above.
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "30"], resources: {requests: {cpu: "1"}}}
