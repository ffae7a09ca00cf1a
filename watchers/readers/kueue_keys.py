"""The labels, annotations, gates and finalizers of queued work."""

from cache.model import pod

KUEUE = "kueue.x-k8s.io/"

# Written by users, on jobs.
QUEUE_LABEL = KUEUE + "queue-name"
PRIORITY_CLASS_LABEL = KUEUE + "priority-class"
MAX_EXECUTION_LABEL = KUEUE + "max-exec-time-seconds"
PREBUILT_WORKLOAD = KUEUE + "prebuilt-workload-name"
"""A label or an annotation."""
MIN_PARALLELISM_ANNOTATION = KUEUE + "job-min-parallelism"
EQUAL_COMPLETIONS_ANNOTATION = KUEUE + "job-completions-equal-parallelism"
ELASTIC_ANNOTATION = KUEUE + "elastic-job"
GATED_BY_ANNOTATION = KUEUE + "admission-gated-by"

# Written by users, on pods.
GROUP_NAME = KUEUE + "pod-group-name"
"""A label or an annotation."""
GROUP_TOTAL_ANNOTATION = KUEUE + "pod-group-total-count"
GROUP_SERVING_ANNOTATION = KUEUE + "pod-group-serving"
GROUP_FAST_ANNOTATION = KUEUE + "pod-group-fast-admission"
GROUP_RETRIABLE_ANNOTATION = KUEUE + "retriable-in-group"
GROUP_INDEX_LABEL = KUEUE + "pod-group-pod-index"
GROUP_INDEX_ANNOTATION = KUEUE + "pod-group-pod-index-label"

# Written by users, on pod templates.
REQUIRED_TOPOLOGY_ANNOTATION = KUEUE + "podset-required-topology"
PREFERRED_TOPOLOGY_ANNOTATION = KUEUE + "podset-preferred-topology"
UNCONSTRAINED_TOPOLOGY_ANNOTATION = KUEUE + "podset-unconstrained-topology"
SLICE_TOPOLOGY_ANNOTATION = KUEUE + "podset-slice-required-topology"
SLICE_SIZE_ANNOTATION = KUEUE + "podset-slice-size"
SLICE_CONSTRAINTS_ANNOTATION = KUEUE + "podset-slice-required-topology-constraints"
SET_GROUP_ANNOTATION = KUEUE + "podset-group-name"

# Written by Rouse, as Kueue does.
ADMISSION_GATE = KUEUE + "admission"
TOPOLOGY_GATE = KUEUE + "topology"
ELASTIC_GATE = KUEUE + "elastic-job"
MANAGED_LABEL = KUEUE + "managed"
ROLE_ANNOTATION = KUEUE + "role-hash"
JOB_UID_LABEL = KUEUE + "job-uid"
GROUP_WORKLOAD_ANNOTATION = KUEUE + "is-group-workload"
WORKLOAD_ANNOTATION, POD_SET_LABEL = pod.WORKLOAD_ANNOTATION, pod.TEMPLATE_LABEL
LOCAL_QUEUE_LABEL = KUEUE + "local-queue-name"
CLUSTER_QUEUE_LABEL = KUEUE + "cluster-queue-name"
PATCH_MANAGER = KUEUE + "manager"
"""The manager of the entry in a TrainJob's `runtimePatches` that has what admission adds."""

# Admission checks.
PROVISIONING, MULTIKUEUE = KUEUE + "provisioning-request", KUEUE + "multikueue"
"""Names of controllers. The second is also the `managedBy` of a job that runs in another cluster."""
DISPATCH_ORIGIN_LABEL = KUEUE + "multikueue-origin"

# Left by Kueue. Rouse only removes them.
WORKLOAD_FINALIZER = KUEUE + "resource-in-use"
POD_FINALIZER = KUEUE + "managed"

# Left by Kueue on the pod templates of a StatefulSet or a LeaderWorkerSet.
SUSPENDING_PARENT_ANNOTATION = KUEUE + "pod-suspending-parent"

# kube-queue's, on jobs.
ACK_SUSPEND_ANNOTATION = "scheduling.x-k8s.io/suspend"
ACK_PRIORITY_ANNOTATION = "scheduling.x-k8s.io/priority"
ACK_QUOTA_LABELS = ("quota.scheduling.alibabacloud.com/name", "quota.scheduling.koordinator.sh/name")

# Rouse's own.
ORIGIN_ANNOTATION = "rouse.scheduler/origin"
"""On a Workload: what its spec has no place for."""
ADDITIONS_ANNOTATION = "rouse.scheduler/additions"
"""On a job: what its start added, so that this can be undone even when the Workload is gone."""
NOT_QUEUED_ANNOTATION = "rouse.scheduler/not-queued"
"""On an object with a queue label that has no effect: why."""
MADE_FOR_ANNOTATION = "rouse.scheduler/made-for"
"""On what an admission check makes: the quota reservation that it is for."""
WORKERS_ANNOTATION = "rouse.scheduler/workers"
"""On a Workload: the worker clusters in which its job may exist."""
