# A queued Job that is admitted only when one zone has room for all its pods.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: zones
spec:
  levels:
    - nodeLabel: topology.kubernetes.io/zone
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: zoned
spec:
  topologyName: zones
  nodeLabels: {kubernetes.io/os: linux}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: zoned
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: zoned
          resources: [{name: nvidia.com/gpu, nominalQuota: 64}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: zoned
spec:
  clusterQueue: zoned
---
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
  labels:
    kueue.x-k8s.io/queue-name: zoned
spec:
  suspend: true
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: topology.kubernetes.io/zone}
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 8}
