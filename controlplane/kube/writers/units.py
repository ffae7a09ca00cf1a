"""What a pod is given with its unit: its mark, its deletion cost, and the unit's own annotations and labels."""

from cache.model.reservation import Reservation
from cache.model.resource_policy import MARK_ANNOTATION, MARK_FORMAT, PLACE, Place, Pool
from cache.state.cluster import ClusterState
from watchers.api.protocol import Api

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"


def annotations(view: ClusterState, claim: Reservation) -> dict[str, str]:
    if (place := _place(claim)) is None:
        return {}
    # A ReplicaSet removes the lowest costs first, and takes a pod without one for 0.
    own = {MARK_ANNOTATION: MARK_FORMAT + place.mark, DELETION_COST: str(-place.position)}
    return dict(_pool(view, place).annotations) | own


def labels(view: ClusterState, claim: Reservation) -> dict[str, str]:
    """For the Binding. Where the API server drops them, `UnitLabels` adds them afterwards."""
    place = _place(claim)
    return _pool(view, place).labels_owed(view.pods[claim.uid].labels) if place else {}


async def prepare(api: Api, view: ClusterState, claim: Reservation) -> bool:
    return True


def _place(claim: Reservation) -> Place | None:
    return next((Place(*each.parts) for each in claim.allotments if each.kind == PLACE), None)


def _pool(view: ClusterState, place: Place) -> Pool:
    """The unit may have been edited away since the plan."""
    policy = view.units.policy(place.policy)
    return next((pool for pool in (policy.pools if policy else ()) if pool.mark == place.mark), Pool(()))
