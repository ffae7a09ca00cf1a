"""The work that a change of the cluster evicts by itself, and not because another job preempts it."""

from collections.abc import Iterator

from cache.model.node import Node
from cache.model.pod import Pod
from cache.model.workload import Workload
from cache.state.cluster import ClusterState
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.insight.holders import pods_on
from controlplane.planning.bookings import left_on
from controlplane.scheduler.time_limits import time_left

Loss = tuple[Pod | Workload, str]
"""The work, and why it goes."""
_ENDINGS = "EvictedDueTo", "MaximumExecutionTimeExceeded"


def by_removal(state: ClusterState, name: str) -> list[Loss]:
    return [(pod, f"Its node {name} is removed") for pod in pods_on(state, [state.nodes.rows[name]]) if pod.node]


def by_taints(state: ClusterState, old: Node, new: Node) -> Iterator[Loss]:
    """Yield the pods that Kubernetes would evict. Of other schedulers' pods the tolerations are not known."""
    for taint in (each for each in new.taints if each.effect == "NoExecute" and each not in old.taints):
        for pod in pods_on(state, [state.nodes.rows[new.name]]):
            if pod.node and not any(each.tolerates(taint) for each in pod.shape.rule.tolerations):
                unless = "" if pod.ours else ", unless it tolerates that"
                yield pod, f"Its node {new.name} gets the taint {taint.key}:NoExecute{unless}"


def by_booking(state: ClusterState, name: str) -> Iterator[Loss]:
    booked = state.bookings.open.get(name)
    for group in left_on(state, booked.booking, booked.nodes) if booked and booked.booking.evicts else ():
        records: list[Pod | Workload] = [group.workload] if group.workload else [*group.pods]
        yield from ((each, f"Booking {name} has its node") for each in records)


def by_queues(state: ClusterState, controller: WorkloadController) -> Iterator[Loss]:
    """Yield the work that its queue drains, or that has outrun its queue's time limit."""
    for workload in filter(None, map(state.workloads.by_uid.get, state.workloads.admitted)):
        step = controller.foresee((workload.namespace, workload.name), lambda _: None)
        notices = (each for each in (step.notices if step else ()) if each.reason.startswith(_ENDINGS))
        if notice := next(notices, None):
            yield workload, notice.note
    for queue, members in state.queues.members.items():
        for pod in filter(None, map(state.pods.get, members)):
            if (left := time_left(state, pod, queue, state.now)) is not None and left <= 0:
                yield pod, "It has run for longer than its queue's QueuePolicy allows"
