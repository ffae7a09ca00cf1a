"""The status of a simulated job. One status says it in the words of every kind, and each kind's row reads its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from watchers.api.protocol import Object
from watchers.workloads.podsets import WorkloadPodSet


class Count(NamedTuple):
    """Of the pods of one set."""

    active: int
    ready: int
    succeeded: int


def status_of(sets: Sequence[WorkloadPodSet], counts: Mapping[str, Count], *, finished: bool) -> Object:
    active, ready, succeeded = (sum(each[part] for each in counts.values()) for part in range(3))
    up = bool(active) and ready == active
    held: tuple[str, ...] = (
        ("Complete", "Completed", "Succeeded") if finished else ("Running", "Ready", "PodsReady") if up else ()
    )
    held += ("QuotaReserved",) if active else ()
    ray = {"state": "ready" if up else "suspended"}
    children = [_child_jobs(each, counts[each.name]) for each in sets]
    return ray | {
        "conditions": [{"type": each, "status": "True"} for each in held],
        "active": active,
        "ready": ready,
        "succeeded": succeeded,
        "replicas": active,
        "readyReplicas": ready,
        "replicaStatuses": {name: {"active": each.active} for name, each in counts.items()},
        "replicatedJobsStatus": children,
        "jobsStatus": children,
        "rayClusterStatus": ray,
        "jobDeploymentStatus": "Complete" if finished else "Running" if active else "Suspended",
        "jobStatus": "SUCCEEDED" if finished else "",
        "phase": "Succeeded" if finished else "",
        "applicationState": {"state": "COMPLETED" if finished else "RUNNING" if active else "SUSPENDED"},
        "executorState": {
            str(each): "RUNNING" for each in range(counts["executor"].ready if "executor" in counts else 0)
        },
    }


def _child_jobs(pod_set: WorkloadPodSet, count: Count) -> Object:
    size = max(pod_set.size // max(pod_set.replicas, 1), 1)
    done = count.succeeded // size if pod_set.size else pod_set.replicas
    return {"name": pod_set.name, "active": -(-count.active // size), "ready": count.ready // size, "succeeded": done}
