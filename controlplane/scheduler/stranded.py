"""Gangs that are bound in part, and when each runs out of time."""

from cache.heap import KeyedHeap, pop_due
from cache.model.gang import GangsKey
from cache.state.jobs.gang import State
from cache.state.jobs.gangs import Gangs
from cache.state.jobs.quorum import Quorum


class Stranded:
    """Every replica keeps the deadlines of all gangs, so that a new owner need not start them afresh."""

    def __init__(self, gangs: Gangs, patience: float) -> None:
        self._gangs, self._patience = gangs, patience
        self._deadlines = KeyedHeap[GangsKey, float]()
        self._most_bound: dict[GangsKey, int] = {}
        self._overdue_since: dict[GangsKey, float] = {}
        self.rolling_back: set[GangsKey] = set()
        """The gangs that are being evicted, and so must not be planned or bound."""

    def review(self, key: GangsKey, now: float) -> None:
        if key not in self._most_bound and not any(gang.awaited for gang in self._gangs.of_job(key)):
            return  # No start is under way.
        quorum = Quorum(self._gangs, key)
        if not quorum.gaps:
            for gang in quorum.gangs:
                self._gangs.forget_start(gang)
        bound = sum(gang.count(State.BOUND) for gang in quorum.gangs)
        if not quorum.stranded:
            self._deadlines.discard(key)
            self._most_bound.pop(key, None)
            self._overdue_since.pop(key, None)
        elif bound > self._most_bound.get(key, 0):  # A large gang takes long to bind: the time runs from progress.
            self._most_bound[key] = bound
            self._allow(key, now)

    def extend(self, now: float) -> None:
        """Extend the deadlines, after a time in which this replica could not have completed anything."""
        for key in self._most_bound:
            self._allow(key, now)

    def next_deadline(self) -> float | None:
        first = self._deadlines.first()
        return first[0] if first else None

    def overdue(self, now: float) -> list[GangsKey]:
        """Return the gangs whose deadline has passed.

        Each is named again every second, for as long as it stays stranded."""
        keys = pop_due(self._deadlines, now)
        for key in keys:
            self._deadlines.put(key, now + 1)
            self._overdue_since.setdefault(key, now)
        return keys

    def neglected(self, key: GangsKey, now: float) -> bool:
        """Return whether its owner has let a second deadline pass. It may not have seen a member go before its bind."""
        return now - self._overdue_since.get(key, now) >= self._patience

    def _allow(self, key: GangsKey, now: float) -> None:
        self._deadlines.put(key, now + self._patience)
        self._overdue_since.pop(key, None)
