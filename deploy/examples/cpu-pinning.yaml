# Four CPUs of its own, on one NUMA node. It needs NodeResourceTopologies, and koordlet to enforce the set.
apiVersion: v1
kind: Pod
metadata:
  name: solve
  annotations: {cpuset-scheduler: "true"}
spec:
  schedulerName: rouse
  containers:
    - name: main
      image: busybox
      command: [sleep, "3600"]
      resources:
        limits: {cpu: 4}
