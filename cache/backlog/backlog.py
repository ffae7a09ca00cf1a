"""Waiting jobs, in lines of jobs that are alike. A line is evaluated, parked and woken as one."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from random import Random

from cache.backlog.ranking import Ranking, pop_due
from cache.backlog.wakes import WakeIndex
from cache.model.gang import JobKey
from cache.model.job import Job
from cache.model.verdict import Rejection
from cache.view.changes import Changes
from cache.view.nodes import NodeTable

Rank = tuple[float, ...]
"""Lower goes first."""

_WATCHDOG_JITTER = 0.2


@dataclass(slots=True, eq=False)
class Line:
    signature: Hashable
    own: bool
    """Whether its jobs are in this replica's shards."""
    jobs: dict[JobKey, Job] = field(default_factory=dict)
    order: Ranking[JobKey, Rank] = field(default_factory=Ranking)
    parked: bool = False
    overdue: bool = False
    """The watchdog has fired and no wake condition holds. It stays parked until it is tried, in case one comes to."""
    told: Rejection | None = None
    """The rejection that its jobs are told. It outlasts a wake, and a later one that means the same."""
    untold: dict[JobKey, None] = field(default_factory=dict)

    def head(self) -> tuple[Rank, Job]:
        first = self.order.first()
        assert first
        return first[0], self.jobs[first[1]]


class Backlog:
    """Peers' jobs are kept too, but come up only when they outrank one of this replica's that is awake."""

    def __init__(self, nodes: NodeTable, rank: Callable[[Job], Rank], watchdog: float, rng: Random) -> None:
        self._rank, self._watchdog, self._rng = rank, watchdog, rng
        self._lines: dict[tuple[bool, Hashable], Line] = {}
        self._line_of: dict[JobKey, Line] = {}
        self._stirred = {True: Ranking[Line, Rank](), False: Ranking[Line, Rank]()}
        self._index = WakeIndex[Line](nodes)
        self._watchdogs = Ranking[Line, float]()
        self._news: dict[JobKey, None] = {}
        self.wakes = 0

    def count(self, *, parked: bool) -> int:
        return sum(len(line.jobs) for line in self._lines.values() if line.own and line.parked == parked)

    def line_of(self, key: JobKey) -> Line | None:
        return self._line_of.get(key)

    def reason(self, key: JobKey) -> Rejection | None:
        """What users are told of a job in this replica's shards."""
        line = self._line_of.get(key)
        return line.told if line else None

    def put(self, job: Job, *, own: bool) -> None:
        identity = (own, job.signature)
        line = self._lines.get(identity)
        if line is None:
            line = self._lines[identity] = Line(identity[1], own)
        if self._line_of.get(job.key) is not line:
            self.drop(job.key)
        self._line_of[job.key] = line
        line.jobs[job.key] = job
        line.order.put(job.key, self._rank(job))
        if own:
            (self._news if line.parked else line.untold)[job.key] = None
        self._rerank(line)

    def drop(self, key: JobKey) -> None:
        line = self._line_of.pop(key, None)
        if line is None:
            return
        del line.jobs[key]
        line.order.discard(key)
        if line.own and line.told:
            self._news[key] = None
        line.untold.pop(key, None)
        if line.jobs:
            self._rerank(line)
        else:
            self._unpark(line)
            self._stirred[line.own].discard(line)
            del self._lines[line.own, line.signature]

    def reassign(self, owns: Callable[[str], bool]) -> None:
        for line in list(self._lines.values()):
            for job in [job for job in line.jobs.values() if owns(job.shard) != line.own]:
                self.put(job, own=not line.own)

    def stir(self, changes: Changes) -> None:
        for line in self._index.stirred_by(changes):
            self._stirred[line.own].put(line, line.head()[0])

    def next(self, *, peers: bool = True) -> Line | None:
        """The awake line with the best-ranked job. It stays first until that job is dropped or the line is parked."""
        own = self._first_awake(own=True)
        return (self._first_awake(own=False, before=own.head()[0]) or own) if own and peers else own

    def park(self, line: Line, rejection: Rejection, now: float) -> None:
        self._unpark(line)
        line.parked, line.overdue = True, False
        self._stirred[line.own].discard(line)
        self._index.add(line, rejection.wakes)
        if self._watchdog:
            self._watchdogs.put(line, now + self._watchdog * (1 - _WATCHDOG_JITTER * self._rng.random()))
        if line.own:
            if line.told is None or rejection.outdates(line.told):
                line.told, line.untold = rejection, dict.fromkeys(line.jobs)
            self._news |= line.untold
            line.untold = {}

    def take_news(self) -> list[JobKey]:
        """Own jobs that have gained or lost a reason to wait, or whose reason has changed its meaning."""
        news, self._news = self._news, {}
        return list(news)

    def run_watchdog(self, now: float) -> None:
        for line in pop_due(self._watchdogs, now):
            line.overdue = True
            self._stirred[line.own].put(line, line.head()[0])

    def next_watchdog(self) -> float | None:
        first = self._watchdogs.first()
        return first[0] if first else None

    def _first_awake(self, *, own: bool, before: Rank | None = None) -> Line | None:
        stirred = self._stirred[own]
        while (first := stirred.first()) and (before is None or first[0] < before):
            line = first[1]
            if line.parked and self._index.is_helped(line):
                line.overdue = False
                self.wakes += own
                self._unpark(line)
            elif line.parked and not line.overdue:
                stirred.discard(line)
                continue
            return line
        return None

    def _unpark(self, line: Line) -> None:
        if line.parked:
            line.parked = False
            self._index.remove(line)
            self._watchdogs.discard(line)

    def _rerank(self, line: Line) -> None:
        stirred = self._stirred[line.own]
        if not line.parked or line in stirred:
            stirred.put(line, line.head()[0])
