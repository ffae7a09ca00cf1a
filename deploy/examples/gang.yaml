# Four workers of 8 GPUs each, which start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels:
        pod-group.scheduling.sigs.k8s.io/name: train
        pod-group.scheduling.sigs.k8s.io/min-available: "4"
      annotations:
        sandbox.rouse.scheduler/run-for: 5s # The sandbox runs no containers, and ends the pod after this time.
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          command: [sleep, "5"]
          resources:
            limits:
              nvidia.com/gpu: 8
