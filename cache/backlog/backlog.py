"""Waiting jobs, in lines of jobs that are alike. A line is evaluated, parked and woken as one."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import islice
from random import Random

from cache import faults
from cache.backlog.active_queue import Turns
from cache.backlog.equivalence_class import Line as Line
from cache.backlog.hint_index import WakeIndex
from cache.backlog.job_events import Event, Moment
from cache.backlog.tournament import Order, Rank
from cache.heap import Ranking, pop_due
from cache.model.decision import Reason, Rejection
from cache.model.gang import JobKey
from cache.model.hints import At, Hint, Signal, Topic, Wake
from cache.model.job import Job
from cache.model.queue import QueueId
from cache.state.cluster import ClusterState
from cache.state.journal import Changes

_WATCHDOG_TICKS, _WATCHDOG_JITTER = 300, 60
_REJECTIONS_KEPT = 8
_ALARM_MARGIN = 0.001  # seconds, so that rounding between the two clocks never makes an alarm early
_REST_FOR_AN_ATTEMPT, _LONGEST_REST, _ATTEMPTS_WITHOUT_REST = 0.005, 30.0, 50


class Backlog:
    """Peers' jobs are kept too, but come up only when they outrank one of this replica's that is awake."""

    def __init__(self, view: ClusterState, order: Order, watchdog: float, rng: Random) -> None:
        self._view, self._rank, self._watchdog, self._rng = view, order.rank, watchdog, rng
        self._lines: dict[tuple[bool, Hashable], Line] = {}
        self._line_of: dict[JobKey, Line] = {}
        self._turns = {own: Turns[Line](view, order) for own in (True, False)}
        self._in_queue: dict[QueueId, Ranking[Line, Rank]] = {}
        """The lines that a strict queue's other jobs may not pass."""
        self._watchdogs = Ranking[Line, float]()
        self._alarms = Ranking[Line, float]()
        self._resting = Ranking[Line, float]()
        self.unfinished = Ranking[Line, float]()
        """Own parked lines whose search reached a limit, by when it may go on."""
        self._hinted = OrderedDict[Line, None]()
        """Those whose hints are yet to be tested."""
        self.undecided = False
        """Whether `next` last stopped before it knew."""
        self._setback = 0
        """Lines that were stirred meanwhile. So many are tested beyond `most`, or it might never get past them."""
        self._news: dict[JobKey, None] = {}
        self._now = 0.0
        self.wakes = 0

    def count(self, *, parked: bool) -> int:
        return sum(len(line.jobs) for line in self._lines.values() if line.own and line.parked == parked)

    def lines(self) -> list[Line]:
        return list(self._lines.values())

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
            line = self._lines[identity] = Line(
                identity[1], own, queue="" if job.obstacle or job.running else job.queue
            )
        if self._line_of.get(job.key, line) is not line:
            self.drop(job.key)
        self._line_of[job.key] = line
        if own:
            (self._news if line.parked else line.untold)[job.key] = None
        judged = line.head()[0] if line.parked else None
        if line.put(job, self._rank(job)):
            self._rerank(line)
            # An older job may have rights that the verdict did not consider.
            if judged and line.head()[0] < judged and self._index(line).hint_all(line):
                self._hinted[line] = None

    def drop(self, key: JobKey) -> None:
        line = self._line_of.pop(key, None)
        if line is None:
            return
        was_head = line.drop(key)
        if line.own and line.told:
            self._news[key] = None
        if not line.jobs:
            self._unpark(line)
            self._turns[line.own].discard(line)
            self._file_in_queue(line)
            del self._lines[line.own, line.signature]
        elif was_head:
            self._rerank(line)

    def misfiled(self, owns: Callable[[str], bool]) -> list[JobKey]:
        """The jobs whose shards have changed hands."""
        owns = cache(owns)
        return [key for line in self._lines.values() for key, job in line.jobs.items() if owns(job.shard) != line.own]

    def stir(self, changes: Changes, now: float) -> None:
        self._now = now
        for turns in self._turns.values():
            turns.follow(changes)
            if not turns.index:
                continue
            called = turns.index.rooms.offer(changes.rows) if changes.rows else []
            stirred = turns.index.stirred_by(changes)
            for line in called:
                turns.call(line, line.head()[1])
            for line in stirred:
                self._stir(line)
            if self.undecided:
                self._setback = min(self._setback + len(called) + len(stirred), len(self._lines))
            self._hinted |= dict.fromkeys(turns.index.hinted_by(changes))

    def catch_up(self, most: int | None = None) -> bool:
        """One change can stir every line. Follows up on so many of them, and returns whether that was all."""
        for _ in range(min(len(self._hinted), most or len(self._hinted))) if self._hinted else ():
            self._hint(self._hinted.popitem(last=False)[0])
        own, peers = self._turns[True].catch_up(most), self._turns[False].catch_up(most)
        return own and peers and not self._hinted

    def next(self, *, peers: bool = True, most: float = math.inf) -> Line | None:
        """The awake line whose turn it is. It stays first until its first job is dropped or the line is parked.

        After sending `most` lines back to sleep it gives None, and is `undecided`."""
        self.undecided = False
        own = self._first_awake(most)
        line = (self._first_awake(most, rival=own) or own) if own and peers and self._turns[False] else own
        return None if self.undecided else line

    def is_first_in_queue(self, line: Line) -> bool:
        first = self._in_queue[line.queue].first() if line.queue in self._in_queue else None
        return first is None or line.head()[0] <= first[0]

    def waiting(self) -> Iterator[Job]:
        return (job for line in self._lines.values() for job in line.jobs.values())

    def park(self, line: Line, rejection: Rejection, now: float) -> None:
        if line.overdue and line.rejection and not line.rejection.limits_reached:
            rejection = rejection._replace(limits_reached=())  # Nothing has changed since a longer search ended.
        self._unpark(line)
        line.rejection = rejection
        if line.own and rejection.limits_reached:
            self.unfinished.put(line, line.search_after)
        line.parked, line.overdue, line.stands_aside = True, False, rejection.reason is Reason.NOT_ALLOWED
        line.parks, line.woken_by = line.parks + 1, ""
        self._file_in_queue(line)
        if times := [wake.time for wake in rejection.wakes if isinstance(wake, At)]:
            self._alarms.put(line, now + min(times) - self._view.now + _ALARM_MARGIN)
        # The more lines there are, the longer each rests, so that hints cost a bounded part of the time.
        cost = len(self._lines) + max((wake.effort for wake in rejection.wakes if isinstance(wake, Hint)), default=0)
        line.rest = min(cost * _REST_FOR_AN_ATTEMPT, _LONGEST_REST) if cost > _ATTEMPTS_WITHOUT_REST else 0
        line.rests_until = now + line.rest
        self._turns[line.own].discard(line)
        self._index(line).add(line, rejection.wakes)
        if self._watchdog and not line.head()[1].obstacle:  # That is part of the job, so no retry could lift it.
            # Lines share ticks: one that is tried alone, by a process that has slept, costs several times as much.
            tick = self._watchdog / _WATCHDOG_TICKS
            self._watchdogs.put(line, (now // tick + _WATCHDOG_TICKS - self._rng.randrange(_WATCHDOG_JITTER)) * tick)
        if line.own:
            self._tell(line, rejection)

    def _tell(self, line: Line, rejection: Rejection) -> None:
        if line.told is None or rejection.outdates(line.told):
            line.told, line.untold = rejection, dict.fromkeys(line.jobs)
            moment = Moment(self._view.now, Event.REJECTED, rejection.message, rejection.reason)
            line.rejections = (*line.rejections, (line.parks, moment))[-_REJECTIONS_KEPT:]
        self._news |= line.untold
        line.newly_told, line.untold = line.untold, {}

    def end_search(self, line: Line, *, infeasible: bool) -> None:
        """Take the line out of `unfinished`. If it is proved `infeasible`, its jobs are told so."""
        self.unfinished.discard(line)
        if infeasible and line.parked and line.rejection:
            line.rejection = line.rejection._replace(limits_reached=())
            self._tell(line, line.rejection)

    def wake(self, line: Line, wake: Wake) -> None:
        if line.parked:
            self._rouse(line, wake)

    @property
    def has_news(self) -> bool:
        return bool(self._news)

    def take_news(self, most: int | None = None) -> list[JobKey]:
        """Own jobs that have gained or lost a reason to wait, or whose reason has changed its meaning."""
        news = list(islice(self._news, most))
        for key in news:
            del self._news[key]
        if not self._news:
            self._news = {}  # An emptied dict keeps its size, and is as slow to go through.
        return news

    def run_timers(self, now: float) -> None:
        for line in pop_due(self._watchdogs, now):
            line.overdue = not self._index(line).has_hints(line)
            self._stir(line)
        for line in pop_due(self._alarms, now):
            self._rouse(line, At(now))
        self._now = now
        self._hinted |= dict.fromkeys(pop_due(self._resting, now))

    def next_timer(self) -> float | None:
        return min(
            (first[0] for timers in (self._watchdogs, self._alarms, self._resting) if (first := timers.first())),
            default=None,
        )

    def _first_awake(self, most: float, rival: Line | None = None) -> Line | None:
        """Of own lines, or else of the peers' that outrank `rival`."""
        own = rival is None
        turns, offer_stands = self._turns[own], False
        while line := turns.contest.first():
            if turns.is_only_called(line) and not offer_stands:
                offer_stands = True
                if turns.index.rooms.withdraw_spent():
                    continue
            if rival and not turns.contest.outranks(self._turns[not own].contest):
                break
            if line.parked and (cause := self._helped_by(line)):
                line.overdue, line.woken_by, line.wakes = False, cause, line.wakes + 1
                self.wakes += own
                self._stir(line)
                self._unpark(line)
            elif line.parked and not line.overdue:
                turns.discard(line)
                if self._setback:
                    self._setback -= 1
                else:
                    most -= 1
                if most > 0:
                    continue
                self.undecided = True
                break
            return line
        return None

    def _helped_by(self, line: Line) -> str:
        try:
            return self._index(line).helped_by(line)
        except Exception as error:
            faults.report("planning", error, job=line.head()[1].key)
            return "Rouse failed in testing what it waits for"

    def _index(self, line: Line) -> WakeIndex[Line]:
        return self._turns[line.own].index

    def _stir(self, line: Line) -> None:
        self._turns[line.own].stir(line, line.head()[1])

    def _rouse(self, line: Line, wake: Wake) -> None:
        self._index(line).rouse(line, wake)
        self._stir(line)

    def _hint(self, line: Line) -> None:
        if line.rests_until > self._now:
            self._resting.put(line, line.rests_until)
            return
        line.rests_until = self._now + line.rest
        try:
            if self._index(line).heeds_hints(line):
                self._stir(line)
        except Exception as error:
            faults.report("planning", error, job=line.head()[1].key)

    def _file_in_queue(self, line: Line) -> None:
        if not line.queue:
            return
        lines = self._in_queue.setdefault(line.queue, Ranking())
        if line.jobs and not line.stands_aside:
            lines.put(line, line.head()[0])
        else:
            lines.discard(line)
        if (first := lines.first()) is None:
            del self._in_queue[line.queue]
        elif first[1].parked and self._index(first[1]).awaits(first[1], Signal(Topic.FIRST_IN_QUEUE)):
            self._rouse(first[1], Signal(Topic.FIRST_IN_QUEUE))

    def _unpark(self, line: Line) -> None:
        if line.parked:
            line.parked = False
            self._index(line).remove(line)
            self._watchdogs.discard(line)
            self._alarms.discard(line)
            self._resting.discard(line)
            self.unfinished.discard(line)
            self._hinted.pop(line, None)

    def _rerank(self, line: Line) -> None:
        if line.parked:
            self._turns[line.own].rerank(line, line.head()[1])
        else:
            self._stir(line)
        self._file_in_queue(line)
