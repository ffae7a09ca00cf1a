"""Cards and CPUs that are held for other jobs."""

from cache.model.allocation import Allocation
from cache.model.job import PodSet
from cache.state.cluster import ClusterState


def passed_over(state: ClusterState, pod_set: PodSet, row: int, kind: str) -> list[Allocation]:
    """No hold binds a pod that has a seat, but it should not take what was cleared if something else will do."""
    node = state.nodes.names[row]
    if not (pod_set.admitted_as and node in state.reservations.on_node):
        return []
    held = (
        given
        for reservation in state.reservations.by_job.values()
        for on in reservation.nodes
        if on.node == node
        for given in on.allocations
    )
    return [each for given in held for each in given if each.kind == kind]
