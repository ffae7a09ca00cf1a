# A department's cap binds its teams: of two pods of 2 GPUs, one runs and the other waits for quota.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research
spec:
  capability: {nvidia.com/gpu: 3}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: research-robots
spec:
  parent: research
---
apiVersion: batch/v1
kind: Job
metadata:
  name: grasp
spec:
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {scheduling.volcano.sh/queue-name: research-robots}
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 2}
