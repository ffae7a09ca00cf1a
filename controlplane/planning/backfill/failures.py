"""Why no room could be reserved for a job, kept so that the search is repeated only once that may have changed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cache.model.queue import Demand, Stock
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.transaction import lifted
from controlplane.planning.backfill.hints import STALE_AFTER
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import Unit, is_leaving

_MOST_WORK = 2048  # With more, no search sees all of it, and the next may see other work.


class Impasse:
    """It begins before the search. What is in the way once all that is expected to end has gone stays, or is held."""

    def __init__(self, view: ClusterState, option: Option, binding: Sequence[Reservation]) -> None:
        self._view, self._option, self._binding = view, option, binding
        self._account = view.queues.accounts.get(option.job.queue)
        self._borrows = self._account is not None and not self._account.entitled_to(option.demand)
        self._lacks: dict[Stock, int] = {}
        self._staying: dict[str, Demand] = {}
        self._stands_until = view.now

    def note(self, ending: Iterable[Unit]) -> None:
        """While these are out of the view, and it still does not fit."""
        view, account = self._view, self._account
        if len(view.footprints) + len(view.queues.charges) > _MOST_WORK:
            return
        lacks = ((stock, amount - account.available(stock)) for stock, amount in self._option.demand if account)
        self._lacks = {stock: amount for stock, amount in lacks if amount > 0}
        everything = dict.fromkeys(view.footprints, ()) | {
            uid: each.demand for uid, each in view.queues.charges.items()
        }
        gone = {uid for unit in ending for uid in unit.parts}
        self._staying = {uid: demand for uid, demand in everything.items() if uid not in gone}
        self._stands_until = view.now + STALE_AFTER

    def may_end(self) -> bool:
        view, holds = self._view, self._view.reservations.by_job
        if view.now >= self._stands_until or (self._borrows and self._is_entitled()):
            return True
        freed = [demand for uid, demand in self._staying.items() if self._has_gone(uid)]
        for old in self._binding:
            if (new := holds.get(old.owner)) is None or (new.by_node, new.quota) != (old.by_node, old.quota):
                freed += [demand for _, demand in old.quota] or [()]
        lacks = Counter(self._lacks)
        for demand in freed:
            lacks -= Counter(dict(demand))
        return bool(freed) and not lacks

    def _is_entitled(self) -> bool:
        holds, binding = self._view.reservations, {hold.owner for hold in self._binding}
        with lifted(self._view, [hold for key, hold in holds.by_job.items() if key not in binding], nodes=False):
            return self._account is not None and self._account.entitled_to(self._option.demand)

    def _has_gone(self, uid: str) -> bool:
        view = self._view
        return not (uid in view.footprints or uid in view.queues.charges) or is_leaving(view, uid)
