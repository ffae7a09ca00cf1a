# A gang that fits any cluster. The three pods of an Indexed Job start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  template:
    metadata:
      annotations:
        sandbox.rouse.scheduler/run-for: 1m # The sandbox runs no containers, and ends the pod after this time.
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 50m, memory: 16Mi}
