# Work that states its run time can backfill, and gives what waits behind it an estimate: rouse why pod/second
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: timed
spec:
  capability: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: first
  annotations:
    scheduling.volcano.sh/queue-name: timed
    rouse.scheduler/run-time: 1h
spec:
  schedulerName: rouse
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "3600"]
      resources:
        limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata:
  name: second
  annotations:
    scheduling.volcano.sh/queue-name: timed
    rouse.scheduler/run-time: 1h
spec:
  schedulerName: rouse
  restartPolicy: Never
  containers:
    - name: main
      image: busybox
      command: [sleep, "3600"]
      resources:
        limits: {nvidia.com/gpu: 1}
