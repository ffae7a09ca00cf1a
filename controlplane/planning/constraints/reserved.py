"""Cards and CPUs that are reserved for other jobs."""

from cache.model.allocation import Allocation
from cache.model.job import PodSet
from cache.state.cluster import ClusterState


def reserved_allocations(state: ClusterState, pod_set: PodSet, row: int, kind: str) -> list[Allocation]:
    """Return the allocations on the node that an admitted pod should avoid, because waiting jobs have reserved them."""
    node = state.nodes.names[row]
    if not (pod_set.admitted_as and node in state.reservations.on_node):
        return []
    assignments = (on for each in state.reservations.by_job.values() for on in each.nodes if on.node == node)
    return [each for on in assignments for of_pod in on.allocations for each in of_pod if each.kind == kind]
