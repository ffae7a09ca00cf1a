# The Job would like 8 pods and accepts 2. It starts with the 3 that the quota allows.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shrink
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: shrink
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: shrink
          resources: [{name: nvidia.com/gpu, nominalQuota: 3}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: shrink
spec:
  clusterQueue: shrink
---
apiVersion: batch/v1
kind: Job
metadata:
  name: render
  labels:
    kueue.x-k8s.io/queue-name: shrink
  annotations:
    kueue.x-k8s.io/job-min-parallelism: "2"
spec:
  suspend: true
  completions: 8
  parallelism: 8
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
