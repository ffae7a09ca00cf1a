# A pool with no nodes yet. The job starts on quota alone, so that a node autoscaler sees its Unschedulable pods.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: from-zero
  annotations: {rouse.scheduler/autoscaled: "true"} # Not needed where Rouse sees the autoscaler.
spec:
  nodeLabels: {pool: from-zero}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: from-zero}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: from-zero, resources: [{name: cpu, nominalQuota: 64}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: from-zero}
spec: {clusterQueue: from-zero}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: encode
  labels: {kueue.x-k8s.io/queue-name: from-zero}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "30"], resources: {requests: {cpu: "4"}}}
