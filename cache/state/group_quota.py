"""Gives a Volcano PodGroup the quota of its `minResources`, as if it were a workload."""

from collections import Counter

from cache.model.gang import GroupApi
from cache.model.pod import Pod
from cache.model.queue import QueueRef, Via
from cache.model.resources import resources
from cache.model.shape import shape
from cache.model.workload import Admission, PodSetAssignment, Subject, Template, Workload
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import PLACED, Gang, State

QUEUED, UNQUEUED = "Inqueue", (None, "", "Pending")
"""Phases of a Volcano PodGroup."""


def group_charge_of(state: ClusterState, gang: Gang) -> Workload | None:
    """Return a Volcano PodGroup as a workload that asks for or keeps what its pods leave of its `minResources`.

    While enough of its pods exist and none can be placed it keeps nothing, so that a job which fits may pass."""
    group = gang.groups.get(GroupApi.VOLCANO)
    if group is None or group.problem:
        return None
    if runs := not PLACED.isdisjoint(gang.counts):
        if not (kept := resources(Counter(dict(group.rule.group_charge)) - gang.started_requests())):
            return None
    elif (
        group.status.get("phase") not in (QUEUED, *UNQUEUED)
        or gang.count(State.WAITING) >= group.rule.minimum
        or gang.counts.keys() - {State.WAITING, State.ASIDE}
    ):
        return None
    namespace, name, _ = gang.key
    ref = group.rule.queue or QueueRef(Via.NAMESPACE, namespace)
    pod = Pod(
        f"{group.uid}/main", namespace, name, 0, 0, {}, shape(kept if runs else group.rule.group_charge), ours=False
    )
    admission = None
    if runs or group.status.get("phase") == QUEUED:
        route = state.queues.direct(ref, namespace)
        admission = Admission(route.queue if route else "", (PodSetAssignment("main", 1, state.demands.of(pod.shape)),))
    return Workload(
        group.uid,
        namespace,
        name,
        group.version,
        ref,
        (Template("main", pod, 1, 1),),
        group.created,
        state.gangs.priorities.get(group.rule.priority_class, 0),
        pending=admission is None,
        admission=admission,
        subject=Subject.GROUP,
        quota_only=True,
        owner=group.owner,
    )
