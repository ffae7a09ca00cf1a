"""Cards and CPUs that are held for other jobs."""

from cache.model.allocation import Allotment
from cache.model.job import PodSet
from cache.state.cluster import ClusterState


def passed_over(view: ClusterState, pod_set: PodSet, row: int, kind: str) -> list[Allotment]:
    """No hold binds a pod that has a seat, but it should not take what was cleared if something else will do."""
    node = view.nodes.names[row]
    if not (pod_set.seats and node in view.reservations.on_node):
        return []
    held = (
        given
        for hold in view.reservations.by_job.values()
        for on in hold.nodes
        if on.node == node
        for given in on.allotments
    )
    return [each for given in held for each in given if each.kind == kind]
