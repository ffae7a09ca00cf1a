# Values for the chart: watch the pods of Volcano and of kube-scheduler, and log what Rouse would do with them.
mode: shadow
settings:
  scheduler-name: [volcano, default-scheduler]
