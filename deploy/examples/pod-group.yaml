# A gang of unlike pods, from two Jobs: the server and both workers start together.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: learn
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: server
spec:
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: learn}
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: workers
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: learn}
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
