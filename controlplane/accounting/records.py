"""Turns a workload or a pod that has ended into the record of its job."""

from typing import NamedTuple

from cache.model.pod import Phase, Pod
from cache.model.resources import CPU, Resources, is_accelerator
from cache.model.workload import Workload
from cache.state.cluster import ClusterState
from controlplane.insight.titles import title_of
from controlplane.runtime.steps import Steps, chunks

OUTCOMES = ("succeeded", "failed", "evicted", "deleted")


class JobRecord(NamedTuple):
    """Times are Unix seconds. The records of one job's pods are added up under its `id`."""

    id: str
    namespace: str
    kind: str
    name: str
    queue: str
    user: str
    submitted: int
    started: int | None
    ended: int
    waited: int
    ran: int
    pods: int
    gpu_seconds: float
    cpu_seconds: float
    evictions: int
    outcome: str


class _Run(NamedTuple):
    """The facts of a job that a workload and a pod give in different ways."""

    id: str
    queue: str
    """The queue to name if nothing is charged."""
    submitted: int
    started: int | None
    ran: int
    sets: list[tuple[Resources, int]]
    """The requests of one pod of each pod set, with the number of pods."""
    evictions: int
    outcome: str


def job_record(state: ClusterState, last: Pod | Workload, final: Pod | Workload | None) -> JobRecord:
    """Return the record of work that has ended.

    `last` is the work as it ran, and `final` shows its end, or is None if it was deleted."""
    now, charge = int(state.clock()), state.queues.charges.get(last.uid)
    run = _of_workload(state, last, final, now) if isinstance(last, Workload) else _of_pod(state, last, final, now)
    return JobRecord(
        run.id,
        *title_of(state, last),
        queue=charge.queue if charge else run.queue,
        user=last.terms.user,
        submitted=run.submitted,
        started=run.started,
        ended=now,
        waited=max(0, now - run.submitted - run.ran),
        ran=max(0, run.ran),
        pods=sum(pods for _, pods in run.sets),
        gpu_seconds=float(run.ran * sum(_accelerators(requests) * pods for requests, pods in run.sets)),
        cpu_seconds=run.ran * sum(dict(requests).get(CPU, 0) * pods for requests, pods in run.sets) / 1000,
        evictions=run.evictions,
        outcome=run.outcome,
    )


def unfinished_ids(state: ClusterState) -> Steps[set[str]]:
    """Return the ids of the jobs that still have pods. They may have a record, which the first pod to end begins."""
    found = set[str]()
    for pods in chunks(list(state.pods.values()), 1024):
        found.update(_job_id(state, pod) for pod in pods if pod.ours and not (pod.finished or pod.pod_set))
        yield
    return found


def _of_workload(state: ClusterState, last: Workload, final: Pod | Workload | None, now: int) -> _Run:
    past = (final if isinstance(final, Workload) else last).past
    route, started = state.queues.direct(last.queue, last.namespace), last.admitted_at or None
    admitted = {each.name: each.size for each in last.admission.sets} if last.admission else {}
    return _Run(
        id=last.uid,
        queue=route.queue if route else "",
        submitted=past.submitted or last.created,
        started=started,
        ran=past.seconds + (now - started if started else 0),
        sets=[(each.pod.shape.requests, admitted.get(each.name, each.size)) for each in last.templates],
        evictions=past.evictions,
        outcome="deleted" if final is None else "succeeded" if past.outcome == "Succeeded" else "failed",
    )


def _of_pod(state: ClusterState, last: Pod, final: Pod | Workload | None, now: int) -> _Run:
    started = last.started or last.created
    seen = (last, final) if isinstance(final, Pod) else (last,)
    # A kubelet marks a pod as failed when it stops it, whoever has asked for that.
    if seen[-1].phase is Phase.SUCCEEDED:
        outcome = "succeeded"
    elif any(_is_evicted(state, each) for each in seen):
        outcome = "evicted"
    else:
        outcome = "failed" if final and not last.terminating else "deleted"
    gang = state.gangs.of_pod(last)
    others = (each.pod for each in gang.members.values() if each.pod.uid != last.uid) if gang else ()
    # Of a gang's pods that are evicted together, only the last to end counts.
    counts = outcome == "evicted" and not any(
        pod.node and not pod.finished and _is_evicted(state, pod) for pod in others
    )
    return _Run(
        id=_job_id(state, last),
        queue="",
        submitted=last.created,
        started=started,
        ran=now - started,
        sets=[(last.shape.requests, 1)],
        evictions=int(counts),
        outcome=outcome,
    )


def _is_evicted(state: ClusterState, pod: Pod) -> bool:
    return bool(pod.disruption_target) or pod.uid in state.reservations.by_victim


def _job_id(state: ClusterState, pod: Pod) -> str:
    """Return the id that the pods of one job share. A gang with no object goes by its name and the pod's hour."""
    gang = state.gangs.of_pod(pod)
    if gang and (group := next((each.uid for each in gang.groups.values()), "")):
        return group
    if pod.owner:
        return pod.owner.uid
    return f"{gang.key}/{pod.created // 3600}" if gang else pod.uid


def _accelerators(requests: Resources) -> int:
    return sum(amount for name, amount in requests if is_accelerator(name))
