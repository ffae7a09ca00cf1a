"""Remembers why no room could be reserved for a job, so that the search is repeated only once that may change."""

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
    """Made before the search. Whatever still blocks the job once all expected ends have passed is staying work or a
    reservation."""

    def __init__(self, state: ClusterState, option: Option, blocking: Sequence[Reservation]) -> None:
        self._state, self._option, self._blocking = state, option, blocking
        self._account = state.queues.accounts.get(option.job.queue)
        self._borrows = self._account is not None and not self._account.within_guarantee(option.demand)
        self._lacks: dict[FlavorResource, int] = {}
        self._staying: dict[str, Demand] = {}
        self._valid_until = state.now

    def record(self, ending: Iterable[VictimGroup]) -> None:
        """Record what the job still lacks. Call this while the `ending` groups are evicted."""
        state, account = self._state, self._account
        if len(state.footprints) + len(state.queues.charges) > _MOST_WORK:
            return
        self._lacks = +Counter({fr: amount - account.available(fr) for fr, amount in self._option.demand if account})
        demands = {uid: each.demand for uid, each in state.queues.charges.items()}
        everything = dict.fromkeys(state.footprints, ()) | demands
        gone = {uid for group in ending for uid in group.parts}
        self._staying = {uid: demand for uid, demand in everything.items() if uid not in gone}
        self._valid_until = state.now + STALE_AFTER

    def may_end(self) -> bool:
        """Return whether enough of what blocked the job has gone for a new search to succeed."""
        state, reservations = self._state, self._state.reservations.by_job
        if state.now >= self._valid_until or (self._borrows and self._is_within_guarantee()):
            return True
        freed = [demand for uid, demand in self._staying.items() if self._has_gone(uid)]
        for old in self._blocking:
            if (new := reservations.get(old.owner)) is None or (new.nodes, new.quota) != (old.nodes, old.quota):
                freed += [demand for _, demand in old.quota] or [()]
        lacks = Counter(self._lacks)
        for demand in freed:
            lacks -= Counter(dict(demand))
        return bool(freed) and not lacks

    def _is_within_guarantee(self) -> bool:
        blocking = {reservation.owner for reservation in self._blocking}
        usable = [each for key, each in self._state.reservations.by_job.items() if key not in blocking]
        with lifted(self._state, usable, nodes=False):
            return self._account is not None and self._account.within_guarantee(self._option.demand)

    def _has_gone(self, uid: str) -> bool:
        state = self._state
        return not (uid in state.footprints or uid in state.queues.charges) or is_leaving(state, uid)
