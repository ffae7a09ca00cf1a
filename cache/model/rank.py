"""A pod's place among those of its role, as the controllers that make such pods state it."""

from collections.abc import Iterable

from cache.model.pod import Pod

_LABELS = (
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "apps.kubernetes.io/pod-index",
)
_JOB_OF_A_SET = "jobset.sigs.k8s.io/job-index"


def in_rank_order(pods: Iterable[Pod]) -> list[Pod]:
    """Sort pods by their index, or else by name. The shorter text goes first, which puts 9 before 10."""

    def key(pod: Pod) -> tuple[int | str, ...]:
        job, index = pod.labels.get(_JOB_OF_A_SET, ""), next(filter(None, map(pod.labels.get, _LABELS)), pod.name)
        return len(job), job, len(index), index

    return sorted(pods, key=key)
