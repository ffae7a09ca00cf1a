"""Rules that depend on what runs where. Each file has a filter, its cause and its queueing hints."""

from cache.model.allocation import Allocations
from cache.model.job import PodSet
from cache.state.cluster import ClusterState
from controlplane.planning.constraints import (
    affinity,
    attachments,
    cards,
    cpus,
    devices,
    ports,
    resource_policy,
    spread,
    volumes,
)
from controlplane.planning.constraints.filter import Constraint, Filter

CONSTRAINTS: tuple[Constraint, ...] = (
    volumes.filters,
    volumes.of_template,
    attachments.filters,
    ports.filters,
    affinity.attracting,
    affinity.repelling,
    spread.filters,
)
_ALLOCATING = tuple((each.concerns, each.filters, each.allocate) for each in (devices, cards, cpus, resource_policy))
"""These also choose something within the node. Each is asked only about the pod sets that it applies to."""


def concern(state: ClusterState, pod_set: PodSet) -> bool:
    """Return whether any constraint may apply to the pod set."""
    return not pod_set.shape.plain or bool(pod_set.matches) or allocates(state, pod_set)


def allocates(state: ClusterState, pod_set: PodSet) -> bool:
    # Each applies only to pods that ask for it, unless some node makes it apply unasked.
    if not (pod_set.shape.asks or state.devices.extended or state.cards.choosing or state.cpus.aligned):
        return False
    return any(concerns(state, pod_set) for concerns, _, _ in _ALLOCATING)


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    """Choose one pod's allocations on a node that the filters allow."""
    return tuple(
        one for concerns, _, choose in _ALLOCATING if concerns(state, pod_set) for one in choose(state, pod_set, row)
    )


def filters(state: ClusterState, pod_set: PodSet) -> list[Filter]:
    if not concern(state, pod_set):
        return []
    further = (constraint for concerns, constraint, _ in _ALLOCATING if concerns(state, pod_set))
    return [found for constraint in (*CONSTRAINTS, *further) for found in constraint(state, pod_set)]
