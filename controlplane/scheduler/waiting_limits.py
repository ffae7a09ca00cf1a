"""Keeps a user's jobs beyond the `perUser.maxWaiting` of their queue from being planned."""

from dataclasses import dataclass, field, replace

from cache.backlog.backlog import Backlog
from cache.heap import KeyedHeap
from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import JobKey
from cache.model.job import Job
from cache.state.cluster import ClusterState


@dataclass(slots=True)
class _Waiting:
    eligible: KeyedHeap[JobKey, tuple[int, ...]] = field(default_factory=KeyedHeap)
    """The jobs within the limit, the last in order first."""
    beyond: KeyedHeap[JobKey, tuple[int, ...]] = field(default_factory=KeyedHeap)


class WaitingLimits:
    def __init__(self, state: ClusterState, backlog: Backlog, unreviewed: dict[JobKey, None]) -> None:
        self._state, self._backlog, self._unreviewed = state, backlog, unreviewed
        self._users: dict[tuple[str, str], _Waiting] = {}
        self._filed: dict[JobKey, tuple[str, str]] = {}

    def review(self, key: JobKey, job: Job | None) -> Job | None:
        """Return the job, with an obstacle if too many of its user's come before it. Those that its queue can never
        start do not count."""
        if user := self._filed.pop(key, None):
            self._users[user].eligible.discard(key)
            self._users[user].beyond.discard(key)
        counts = job and job.queue and not (job.obstacle or job.running or job.half_started)
        if job and counts and self._state.queues.policy(job.queue).max_waiting and not self._backlog.is_barred(job):
            self._filed[key] = own = job.queue, job.user or job.namespace
            self._users.setdefault(own, _Waiting()).beyond.put(key, job.seniority)
            self._balance(own, key)
            if key in self._users[own].beyond:
                text = f"its user has more jobs waiting in {job.queue} than perUser.maxWaiting, and those come first"
                job = replace(job, obstacle=Rejection("Waiting for its turn", (Cause(Reason.QUEUE_ORDER, text),)))
        if user and user != self._filed.get(key):
            self._balance(user, key)
        return job

    def _balance(self, user: tuple[str, str], reviewed: JobKey) -> None:
        """Make the user's first jobs the eligible ones, and have the engine review each other job that moved."""
        waiting, most = self._users[user], self._state.queues.policy(user[0]).max_waiting
        moved: dict[JobKey, bool] = {}

        def move(source: KeyedHeap[JobKey, tuple[int, ...]], target: KeyedHeap[JobKey, tuple[int, ...]]) -> None:
            if first := source.first():
                source.discard(first[1])
                target.put(first[1], tuple(-each for each in first[0]))
                moved[first[1]] = not moved.get(first[1])

        for _ in range(min(max(1, (most or 0) - len(waiting.eligible)), len(waiting.beyond))):
            move(waiting.beyond, waiting.eligible)
        while most is not None and len(waiting.eligible) > most:
            move(waiting.eligible, waiting.beyond)
        for key in (key for key, changed in moved.items() if changed and key != reviewed):
            self._unreviewed[key] = None
        if not (waiting.eligible or waiting.beyond):
            del self._users[user]
