# A quota for the namespace that it is made in: two of three pods run.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: team
spec:
  min: {nvidia.com/gpu: 2}
  max: {nvidia.com/gpu: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 3
  parallelism: 3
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
