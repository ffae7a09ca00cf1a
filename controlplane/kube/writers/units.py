"""What a pod is given with its unit: its mark, its deletion cost, and the unit's own annotations and labels."""

from cache.model.reservation import Reservation
from cache.model.resource_policy import MARK_ANNOTATION, MARK_FORMAT, PLACE, PolicyUnit, UnitPlacement
from cache.state.cluster import ClusterState

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def annotations(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    if (place := _place(assumed)) is None:
        return {}
    # A ReplicaSet removes the lowest costs first, and takes a pod without one for 0.
    own = {MARK_ANNOTATION: MARK_FORMAT + place.mark, DELETION_COST: str(-place.position)}
    return dict(_unit(state, place).annotations) | own


def labels(state: ClusterState, assumed: Reservation) -> dict[str, str]:
    """Return the labels for the Binding. Where the API server drops them, `UnitLabels` adds them afterwards."""
    place = _place(assumed)
    return _unit(state, place).labels_owed(state.pods[assumed.uid].labels) if place else {}


def _place(assumed: Reservation) -> UnitPlacement | None:
    return next((UnitPlacement(*each.parts) for each in assumed.allocations if each.kind == PLACE), None)


def _unit(state: ClusterState, place: UnitPlacement) -> PolicyUnit:
    """Return the unit of this place. The unit may have been edited away since the plan."""
    policy = state.resource_policies.policy(place.policy)
    return next((unit for unit in (policy.pools if policy else ()) if unit.mark == place.mark), PolicyUnit(()))
