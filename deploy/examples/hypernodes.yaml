# Two network domains, here the sandbox's zones, and a gang that must stay inside one.
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: zone-a
spec:
  tier: 1
  members:
    - type: Node
      selector:
        labelMatch:
          matchLabels: {topology.kubernetes.io/zone: zone-a}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata:
  name: zone-b
spec:
  tier: 1
  members:
    - type: Node
      selector:
        labelMatch:
          matchLabels: {topology.kubernetes.io/zone: zone-b}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: ring
spec:
  minMember: 3
  networkTopology: {mode: hard, highestTierAllowed: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ring
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: ring}
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 8}
