"""Ends the loops that queue policies allow: a workload that keeps preempting, and being evicted in turn, must stop."""

from collections.abc import Container

from cache.model.reservation import Reservation
from cache.model.workload import Workload

_MOST_SETBACKS = 3
_LONG_RUN = 3600  # seconds; it clears the record


class PreemptionLoops:
    def __init__(self, workloads: Container[object]) -> None:
        self._workloads = workloads
        self._preemptors: set[object] = set()
        """Those that have had work evicted for the admission which they have or are about to get."""
        self._setbacks: dict[str, int] = {}

    def note(self, reservation: Reservation) -> None:
        if reservation.owner in self._workloads and any(victim.reason for victim in reservation.victims):
            self._preemptors.add(reservation.owner)

    def apply(self, old: Workload | None, new: Workload, now: float) -> None:
        if old and old.admission and not new.admission:
            if now - old.quota_reserved_at >= _LONG_RUN:
                self._setbacks.pop(new.uid, None)
            elif new.uid in self._preemptors:
                self._setbacks[new.uid] = self._setbacks.get(new.uid, 0) + 1
            self._preemptors.discard(new.uid)
        if self._setbacks.get(new.uid, 0) >= _MOST_SETBACKS:
            new.terms = new.terms._replace(preempts=False)

    def forget(self, uid: str) -> None:
        self._preemptors.discard(uid)
        self._setbacks.pop(uid, None)
