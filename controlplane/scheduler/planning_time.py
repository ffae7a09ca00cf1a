"""Divides planning time: among tenants whose jobs fail slowly, and among replicas whose jobs are slow to place."""

from collections.abc import Callable

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.heap import KeyedHeap
from cache.model.gang import JobKey

_SLOW_FAILURE, _ALLOWANCE = 0.005, 1.0  # seconds
_SHARE = 0.25
_SLOW_PLAN, _SHORTEST_WAIT, _LONGEST_WAIT, _LONGEST_PAUSE = 0.002, 0.05, 0.5, 2.0  # seconds
_WEIGHT_OF_THE_LAST = 0.25


class TenantShares:
    """Lets other namespaces go first once one has spent its allowance on slow attempts that failed.

    The allowance comes back at a quarter of the clock's pace. While no other job is awake, the namespace goes on."""

    def __init__(self, backlog: Backlog, clock: Callable[[], float]) -> None:
        self._backlog, self._clock = backlog, clock
        self._repaid_at: dict[str, float] = {}
        self._deferred: dict[str, KeyedHeap[EquivalenceClass, int]] = {}
        self._recalled: set[EquivalenceClass] = set()

    @property
    def any_deferred(self) -> bool:
        return bool(self._deferred)

    def note_failure(self, namespace: str, seconds: float) -> None:
        if seconds > _SLOW_FAILURE:
            now = self._clock()
            self._repaid_at = {each: time for each, time in self._repaid_at.items() if time > now}
            owed = self._repaid_at.get(namespace, now - seconds) - now + seconds / _SHARE
            self._repaid_at[namespace] = now + min(owed, 2 * _ALLOWANCE / _SHARE)

    def defers(self, eq_class: EquivalenceClass) -> bool:
        """Take the class out of the active queue if its namespace has spent its allowance, and return whether so."""
        job = eq_class.head()[1]
        if eq_class in self._recalled:
            self._recalled.remove(eq_class)
        elif self._repaid_at and self._has_spent(job.namespace) and _is_all_in(eq_class, job.namespace):
            self._backlog.defer(eq_class)
            self._deferred.setdefault(job.namespace, KeyedHeap()).put(eq_class, -job.priority)
            return True
        return False

    def recall(self, *, idle: bool) -> None:
        """Put back the first class of each namespace that has some allowance again, or if `idle` of every one."""
        if idle:
            self._recalled.clear()
        for namespace, classes in list(self._deferred.items()):
            if (idle or not self._has_spent(namespace)) and (first := classes.first()):
                classes.discard(first[1])
                self._backlog.recall(first[1])
                self._recalled.update([first[1]] if idle else ())
                if not classes.first():
                    del self._deferred[namespace]

    def _has_spent(self, namespace: str) -> bool:
        return (self._repaid_at.get(namespace, 0) - self._clock()) * _SHARE > _ALLOWANCE


class PeerWait:
    """Leaves a peer's better job to the peer while plans are slow, so that not every replica plans every job.

    A peer that parks its job appends nothing. So the wait is short, and after waits in vain come growing pauses."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._typical = self._resumes = self._until = self._pause = 0.0
        self._job: JobKey | None = None
        self.alarm: float | None = None
        """When to look again."""

    def advance(self, now: float) -> None:
        self.alarm = self._until if self._until > now else None

    def note_plan(self, seconds: float) -> None:
        self._typical += _WEIGHT_OF_THE_LAST * (seconds - self._typical)

    def waits_for(self, key: JobKey) -> bool:
        now = self._clock()
        if key != self._job:
            if self._typical < _SLOW_PLAN or now < self._resumes:
                return False
            self._pause = 0 if now < self._until else self._pause  # The peer has started the last one.
            self._job, self._until = key, now + min(_SHORTEST_WAIT + 4 * self._typical, _LONGEST_WAIT)
            self.alarm = self._until
        elif 0 < self._until <= now:
            self._until, self._resumes = 0, now + self._pause
            self._pause = min(max(2 * self._pause, _SHORTEST_WAIT), _LONGEST_PAUSE)
        return now < self._until


def _is_all_in(eq_class: EquivalenceClass, namespace: str) -> bool:
    return all(job.namespace == namespace for job in reversed(eq_class.jobs.values()))
