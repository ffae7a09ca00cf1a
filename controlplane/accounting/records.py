"""Turns a workload or a pod that has ended into the record of its job."""

from typing import NamedTuple

from cache.model.pod import Phase, Pod
from cache.model.resources import CPU, Resources, is_accelerator
from cache.model.workload import Workload
from cache.state.cluster import ClusterState
from controlplane.insight.titles import title_of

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


def record_of(state: ClusterState, last: Pod | Workload, final: Pod | Workload | None) -> JobRecord:
    """`last` is its record while it ran, and `final` the one that shows its end, unless it was deleted."""
    now, title, charge = int(state.clock()), title_of(state, last), state.queues.charges.get(last.uid)
    if isinstance(last, Workload):
        past, route = (
            (final if isinstance(final, Workload) else last).past,
            state.queues.direct(last.queue, last.namespace),
        )
        key, submitted, started = last.uid, past.submitted or last.created, last.admitted_at or None
        ran, evictions = past.seconds + (now - started if started else 0), past.evictions
        granted = {each.name: each.size for each in last.admission.sets} if last.admission else {}
        sets = [(each.pod.shape.requests, granted.get(each.name, each.size)) for each in last.templates]
        outcome = "deleted" if final is None else "succeeded" if past.outcome == "Succeeded" else "failed"
    else:
        gang = state.gangs.by_key.get(last.membership.gang) if last.membership else None
        group = next((each.uid for each in gang.groups.values()), "") if gang else ""
        key = group or (
            last.owner.uid if last.owner else str(gang.key) + f"/{last.created // 3600}" if gang else last.uid
        )
        route, submitted, started = None, last.created, last.started or last.created
        ran, sets = now - started, [(last.shape.requests, 1)]
        evictions = int(final is None and (last.disruption_target or last.uid in state.reservations.by_victim))
        has_succeeded = isinstance(final, Pod) and final.phase is Phase.SUCCEEDED
        outcome = "succeeded" if has_succeeded else "failed" if final else "evicted" if evictions else "deleted"
    return JobRecord(
        key,
        *title,
        charge.queue if charge else route.queue if route else "",
        last.terms.user,
        submitted,
        started,
        now,
        max(0, now - submitted - ran),
        max(0, ran),
        sum(pods for _, pods in sets),
        float(ran * sum(_accelerators(requests) * pods for requests, pods in sets)),
        ran * sum(dict(requests).get(CPU, 0) * pods for requests, pods in sets) / 1000,
        evictions,
        outcome,
    )


def _accelerators(requests: Resources) -> int:
    return sum(amount for name, amount in requests if is_accelerator(name))
