# The autoscaler is asked for all of a job's nodes at once, and the job starts when they are there.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ProvisioningRequestConfig
metadata: {name: provisioning-atomic}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  retryStrategy: {backoffLimitCount: 2}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: provisioning-nodes}
spec:
  controllerName: kueue.x-k8s.io/provisioning-request
  parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: provisioning-atomic}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: provisioning}
spec:
  nodeLabels: {pool: on-demand}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: provisioning}
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: provisioning-nodes}]
  resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: provisioning, resources: [{name: cpu, nominalQuota: 64}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: provisioning}
spec: {clusterQueue: provisioning}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: render
  labels: {kueue.x-k8s.io/queue-name: provisioning}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: rouse
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, command: [sleep, "30"], resources: {requests: {cpu: "4"}}}
