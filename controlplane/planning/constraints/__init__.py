"""Rules that depend on what runs where. Each file holds a filter, its cause and what wakes it."""

from cache.model.allocation import Allotments
from cache.model.job import PodSet
from cache.state.cluster import ClusterState
from controlplane.planning.constraints import affinity, attachments, cards, cpus, devices, ports, spread, units, volumes
from controlplane.planning.constraints.filter import Constraint, Filter

CONSTRAINTS: tuple[Constraint, ...] = (
    volumes.filters,
    attachments.filters,
    ports.filters,
    affinity.attracting,
    affinity.repelling,
    spread.filters,
)
_ALLOTTING = tuple((each.concerns, each.filters, each.allot) for each in (devices, cards, cpus, units))
"""These also choose something within the node. Each is asked only about the sets that concern it."""


def concern(view: ClusterState, pod_set: PodSet) -> bool:
    """Whether any of them may have something to say about the set."""
    return not pod_set.shape.plain or bool(pod_set.matches) or allots(view, pod_set)


def allots(view: ClusterState, pod_set: PodSet) -> bool:
    # Each concerns only pods that ask for it, unless some node makes it apply unasked.
    if not (pod_set.shape.asks or view.devices.extended or view.cards.under_koordlet or view.cpus.aligned):
        return False
    return any(concerns(view, pod_set) for concerns, _, _ in _ALLOTTING)


def allot(view: ClusterState, pod_set: PodSet, row: int) -> Allotments:
    """For one pod, on a node that the filters allow."""
    return tuple(
        one for concerns, _, choose in _ALLOTTING if concerns(view, pod_set) for one in choose(view, pod_set, row)
    )


def filters(view: ClusterState, pod_set: PodSet) -> list[Filter]:
    if not concern(view, pod_set):
        return []
    further = (constraint for concerns, constraint, _ in _ALLOTTING if concerns(view, pod_set))
    return [found for constraint in (*CONSTRAINTS, *further) for found in constraint(view, pod_set)]
