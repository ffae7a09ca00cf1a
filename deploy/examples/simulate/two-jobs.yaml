# Needs no cluster: rouse simulate deploy/examples/simulate --report report.html
# Each job takes the whole node for an hour, so the second waits for one.
apiVersion: v1
kind: Node
metadata: {name: gpu-0}
status: {capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  annotations: {rouse.scheduler/run-time: 1h}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 4}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: second
  annotations: {rouse.scheduler/run-time: 1h}
spec:
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 8}}}
