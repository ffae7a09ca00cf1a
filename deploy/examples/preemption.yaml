# The first Job fills the queue, and the second waits. Raise its priority, and it evicts the first:
#   kubectl label job rerun kueue.x-k8s.io/priority-class=deadline --overwrite
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: whenever
value: 1
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata:
  name: deadline
value: 100
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: contested
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: contested
spec:
  preemption: {withinClusterQueue: LowerPriority}
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: contested
          resources: [{name: nvidia.com/gpu, nominalQuota: 2}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: contested
spec:
  clusterQueue: contested
---
apiVersion: batch/v1
kind: Job
metadata:
  name: explore
  labels:
    kueue.x-k8s.io/queue-name: contested
    kueue.x-k8s.io/priority-class: whenever
spec:
  suspend: true
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rerun
  labels:
    kueue.x-k8s.io/queue-name: contested
    kueue.x-k8s.io/priority-class: whenever
spec:
  suspend: true
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 2}
