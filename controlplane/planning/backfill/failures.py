"""Why no room could be reserved for a job, kept so that the search is repeated only once that may have changed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.queue import Demand, FlavorResource
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.transaction import lifted
from controlplane.planning.backfill.hints import STALE_AFTER
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup, is_leaving

_MOST_WORK = 2048  # With more, no search sees all of it, and the next may see other work.


class FailedSearch:
    """It begins before the search. What is in the way once all that is expected to end has gone stays, or is held."""

    def __init__(self, state: ClusterState, option: Option, binding: Sequence[Reservation]) -> None:
        self._state, self._option, self._binding = state, option, binding
        self._account = state.queues.accounts.get(option.job.queue)
        self._borrows = self._account is not None and not self._account.entitled_to(option.demand)
        self._lacks: dict[FlavorResource, int] = {}
        self._staying: dict[str, Demand] = {}
        self._stands_until = state.now

    def note(self, ending: Iterable[VictimGroup]) -> None:
        """While these are out of the state, and it still does not fit."""
        state, account = self._state, self._account
        if len(state.footprints) + len(state.queues.charges) > _MOST_WORK:
            return
        lacks = (
            (flavor_resource, amount - account.available(flavor_resource))
            for flavor_resource, amount in self._option.demand
            if account
        )
        self._lacks = {flavor_resource: amount for flavor_resource, amount in lacks if amount > 0}
        everything = dict.fromkeys(state.footprints, ()) | {
            uid: each.demand for uid, each in state.queues.charges.items()
        }
        gone = {uid for unit in ending for uid in unit.parts}
        self._staying = {uid: demand for uid, demand in everything.items() if uid not in gone}
        self._stands_until = state.now + STALE_AFTER

    def may_end(self) -> bool:
        state, reservations = self._state, self._state.reservations.by_job
        if state.now >= self._stands_until or (self._borrows and self._is_entitled()):
            return True
        freed = [demand for uid, demand in self._staying.items() if self._has_gone(uid)]
        for old in self._binding:
            if (new := reservations.get(old.owner)) is None or (new.by_node, new.quota) != (old.by_node, old.quota):
                freed += [demand for _, demand in old.quota] or [()]
        lacks = Counter(self._lacks)
        for demand in freed:
            lacks -= Counter(dict(demand))
        return bool(freed) and not lacks

    def _is_entitled(self) -> bool:
        reservations, binding = self._state.reservations, {reservation.owner for reservation in self._binding}
        with lifted(
            self._state,
            [reservation for key, reservation in reservations.by_job.items() if key not in binding],
            nodes=False,
        ):
            return self._account is not None and self._account.entitled_to(self._option.demand)

    def _has_gone(self, uid: str) -> bool:
        state = self._state
        return not (uid in state.footprints or uid in state.queues.charges) or is_leaving(state, uid)
