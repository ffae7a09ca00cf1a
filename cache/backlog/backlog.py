"""Waiting jobs, in classes of jobs that are alike. A class is evaluated, parked and woken as one."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from itertools import islice
from random import Random

from cache import faults
from cache.backlog.active_queue import ActiveQueue
from cache.backlog.equivalence_class import EquivalenceClass
from cache.backlog.hint_index import HintIndex
from cache.backlog.job_events import JobEvent, Moment
from cache.backlog.tournament import Order, Rank
from cache.heap import KeyedHeap, pop_due
from cache.model.decision import Reason, Rejection
from cache.model.gang import JobKey
from cache.model.hints import At, Paced, QueueingHint, Signal, Topic
from cache.model.job import Job
from cache.model.queue import QueueId
from cache.state.cluster import ClusterState
from cache.state.journal import Changes

_WATCHDOG_TICKS, _WATCHDOG_JITTER = 300, 60
_REJECTIONS_KEPT = 8
_BARRING = Reason.OVER_LIMIT, Reason.NO_FLAVOR, Reason.NOT_ALLOWED
_ALARM_MARGIN = 0.001  # seconds, so that rounding between the two clocks never makes an alarm early
_REST_FOR_AN_ATTEMPT, _LONGEST_REST, _ATTEMPTS_WITHOUT_REST = 0.005, 30.0, 50


class Backlog:
    """Peers' jobs are kept too, but come up only when they outrank one of this replica's that is awake."""

    def __init__(self, state: ClusterState, order: Order, watchdog: float, rng: Random) -> None:
        self._state, self._rank, self._watchdog, self._rng = state, order.rank, watchdog, rng
        self._classes: dict[tuple[bool, Hashable], EquivalenceClass] = {}
        self._class_of: dict[JobKey, EquivalenceClass] = {}
        self._turns = {own: ActiveQueue[EquivalenceClass](state, order) for own in (True, False)}
        self._in_queue: dict[QueueId, KeyedHeap[EquivalenceClass, Rank]] = {}
        """The classes that a strict queue's other jobs may not pass."""
        self._watchdogs = KeyedHeap[EquivalenceClass, float]()
        self._alarms = KeyedHeap[EquivalenceClass, float]()
        self._resting = KeyedHeap[EquivalenceClass, float]()
        self.unfinished = KeyedHeap[EquivalenceClass, float]()
        """Own parked classes whose search reached a limit, by when it may go on."""
        self._hinted = OrderedDict[EquivalenceClass, None]()
        """Those whose hints are yet to be tested."""
        self.undecided = False
        """Whether `next` last stopped before it knew."""
        self._setback = 0
        """Classes that were requeued meanwhile. So many are tested beyond `most`, or it might never get past them."""
        self._news: dict[JobKey, None] = {}
        self._now = 0.0
        self.wakes = 0

    def count(self, *, parked: bool) -> int:
        return sum(
            len(eq_class.jobs) for eq_class in self._classes.values() if eq_class.own and eq_class.parked == parked
        )

    @property
    def awake(self) -> int:
        """How many classes await their turn, or a test of their hints."""
        return sum(map(len, self._turns.values()))

    def classes(self) -> list[EquivalenceClass]:
        return list(self._classes.values())

    def class_of(self, key: JobKey) -> EquivalenceClass | None:
        return self._class_of.get(key)

    def is_barred(self, job: Job) -> bool:
        """Return whether jobs like this one have been found to ask for what their queue can never give."""
        signature = job.signature
        return any((each := self._classes.get((own, signature))) and each.is_barred for own in (True, False))

    def reason(self, key: JobKey) -> Rejection | None:
        """Return what users are told of a job in this replica's shards."""
        eq_class = self._class_of.get(key)
        return eq_class.told if eq_class else None

    def put(self, job: Job, *, own: bool) -> None:
        identity = (own, job.signature)
        eq_class = self._classes.get(identity)
        if eq_class is None:
            eq_class = self._classes[identity] = EquivalenceClass(
                identity[1], own, queue="" if job.obstacle or job.running else job.queue
            )
        if self._class_of.get(job.key, eq_class) is not eq_class:
            self.drop(job.key)
        self._class_of[job.key] = eq_class
        if own:
            (self._news if eq_class.parked else eq_class.untold)[job.key] = None
        judged = eq_class.head()[0] if eq_class.parked else None
        if eq_class.put(job, self._rank(job)):
            self._rerank(eq_class)
            # An older job may have rights that the decision did not consider.
            if judged and eq_class.head()[0] < judged and self._index(eq_class).hint_all(eq_class):
                self._hinted[eq_class] = None

    def drop(self, key: JobKey) -> None:
        eq_class = self._class_of.pop(key, None)
        if eq_class is None:
            return
        was_head = eq_class.drop(key)
        if eq_class.own and eq_class.told:
            self._news[key] = None
        if not eq_class.jobs:
            self._unpark(eq_class)
            self._turns[eq_class.own].discard(eq_class)
            self._file_in_queue(eq_class)
            del self._classes[eq_class.own, eq_class.signature]
        elif was_head:
            self._rerank(eq_class)

    def misfiled(self, owns: Callable[[str], bool]) -> list[JobKey]:
        """Return the jobs whose shards have changed hands."""
        owns = cache(owns)
        return [
            key
            for eq_class in self._classes.values()
            for key, job in eq_class.jobs.items()
            if owns(job.shard) != eq_class.own
        ]

    def requeue(self, changes: Changes, now: float) -> None:
        self._now = now
        for turns in self._turns.values():
            turns.follow(changes)
            if not turns.index:
                continue
            called = turns.index.rooms.offer(changes.rows) if changes.rows else []
            requeued = turns.index.requeued_by(changes)
            for eq_class in called:
                turns.call(eq_class, eq_class.head()[1])
            for eq_class in requeued:
                self._requeue(eq_class)
            if self.undecided:
                self._setback = min(self._setback + len(called) + len(requeued), len(self._classes))
            self._hinted |= dict.fromkeys(turns.index.hinted_by(changes))

    def catch_up(self, most: int | None = None) -> bool:
        """Follow up on up to `most` requeued classes, and return whether that was all.

        One change can requeue every class."""
        for _ in range(min(len(self._hinted), most or len(self._hinted))) if self._hinted else ():
            self._hint(self._hinted.popitem(last=False)[0])
        own, peers = self._turns[True].catch_up(most), self._turns[False].catch_up(most)
        return own and peers and not self._hinted

    def next(self, *, peers: bool = True, most: float = math.inf) -> EquivalenceClass | None:
        """Return the awake class whose turn it is. It stays first until its first job is dropped or the class is
        parked.

        After sending `most` classes back to parking it gives None, and is `undecided`."""
        self.undecided = False
        own = self._first_awake(most)
        eq_class = (self._first_awake(most, rival=own) or own) if own and peers and self._turns[False] else own
        return None if self.undecided else eq_class

    def defer(self, eq_class: EquivalenceClass) -> None:
        """Take an awake class out of the active queue until it is recalled."""
        self._turns[eq_class.own].discard(eq_class)

    def recall(self, eq_class: EquivalenceClass) -> None:
        if eq_class.jobs:
            self._requeue(eq_class)

    def is_first_in_queue(self, eq_class: EquivalenceClass) -> bool:
        first = self._in_queue[eq_class.queue].first() if eq_class.queue in self._in_queue else None
        return first is None or eq_class.head()[0] <= first[0]

    def waiting(self) -> Iterator[Job]:
        return (job for eq_class in self._classes.values() for job in eq_class.jobs.values())

    def park(self, eq_class: EquivalenceClass, rejection: Rejection, now: float) -> None:
        if eq_class.overdue and eq_class.rejection and not eq_class.rejection.limits_reached:
            rejection = rejection._replace(limits_reached=())  # Nothing has changed since a longer search ended.
        self._unpark(eq_class)
        eq_class.rejection = rejection
        if eq_class.own and rejection.limits_reached:
            self.unfinished.put(eq_class, eq_class.search_after)
        eq_class.parked, eq_class.overdue, eq_class.stands_aside = True, False, rejection.reason is Reason.NOT_ALLOWED
        if eq_class.is_barred != (rejection.reason in _BARRING):
            eq_class.is_barred ^= True
            if self._state.queues.policy(eq_class.queue).max_waiting:  # Its jobs come or cease to count against that.
                for key in eq_class.jobs:
                    self._state.journal.job(key)
        eq_class.parks, eq_class.woken_by = eq_class.parks + 1, ""
        self._file_in_queue(eq_class)
        if times := [hint.time for hint in rejection.hints if isinstance(hint, At)]:
            self._alarms.put(eq_class, now + min(times) - self._state.now + _ALARM_MARGIN)
        # The more classes there are, the longer each rests, so that hints cost a bounded part of the time.
        cost = len(self._classes) + max((hint.effort for hint in rejection.hints if isinstance(hint, Paced)), default=0)
        eq_class.rest = min(cost * _REST_FOR_AN_ATTEMPT, _LONGEST_REST) if cost > _ATTEMPTS_WITHOUT_REST else 0
        eq_class.rests_until = now + eq_class.rest
        self._turns[eq_class.own].discard(eq_class)
        self._index(eq_class).add(eq_class, rejection.hints)
        if self._watchdog and not eq_class.head()[1].obstacle:  # That is part of the job, so no retry could lift it.
            # Classes share ticks: one that is tried alone, by a process that has slept, costs several times as much.
            tick = self._watchdog / _WATCHDOG_TICKS
            self._watchdogs.put(
                eq_class, (now // tick + _WATCHDOG_TICKS - self._rng.randrange(_WATCHDOG_JITTER)) * tick
            )
        if eq_class.own:
            self._tell(eq_class, rejection)

    def _tell(self, eq_class: EquivalenceClass, rejection: Rejection) -> None:
        if eq_class.told is None or rejection.outdates(eq_class.told):
            eq_class.told, eq_class.untold = rejection, dict.fromkeys(eq_class.jobs)
            moment = Moment(self._state.now, JobEvent.REJECTED, rejection.message, rejection.reason)
            eq_class.rejections = (*eq_class.rejections, (eq_class.parks, moment))[-_REJECTIONS_KEPT:]
        self._news |= eq_class.untold
        eq_class.newly_told, eq_class.untold = eq_class.untold, {}

    def end_search(self, eq_class: EquivalenceClass, *, infeasible: bool) -> None:
        """Take the class out of `unfinished`. If it is proved `infeasible`, its jobs are told so."""
        self.unfinished.discard(eq_class)
        if infeasible and eq_class.parked and eq_class.rejection:
            eq_class.rejection = eq_class.rejection._replace(limits_reached=())
            self._tell(eq_class, eq_class.rejection)

    def wake(self, eq_class: EquivalenceClass, hint: QueueingHint) -> None:
        if eq_class.parked:
            self._signal(eq_class, hint)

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
        for eq_class in pop_due(self._watchdogs, now):
            eq_class.overdue = not self._index(eq_class).has_hints(eq_class)
            self._requeue(eq_class)
        for eq_class in pop_due(self._alarms, now):
            self._signal(eq_class, At(now))
        self._now = now
        self._hinted |= dict.fromkeys(pop_due(self._resting, now))

    def next_timer(self) -> float | None:
        return min(
            (first[0] for timers in (self._watchdogs, self._alarms, self._resting) if (first := timers.first())),
            default=None,
        )

    def _first_awake(self, most: float, rival: EquivalenceClass | None = None) -> EquivalenceClass | None:
        """Return the first awake class of this replica, or with `rival` the first of a peer that outranks it."""
        own = rival is None
        turns, offer_stands = self._turns[own], False
        while eq_class := turns.contest.first():
            if turns.is_only_called(eq_class) and not offer_stands:
                offer_stands = True
                if turns.index.rooms.withdraw_spent():
                    continue
            if rival and not turns.contest.outranks(self._turns[not own].contest):
                break
            if eq_class.parked and (cause := self._helped_by(eq_class)):
                eq_class.overdue, eq_class.woken_by, eq_class.wakes = False, cause, eq_class.wakes + 1
                self.wakes += own
                self._requeue(eq_class)
                self._unpark(eq_class)
            elif eq_class.parked and not eq_class.overdue:
                turns.discard(eq_class)
                if self._setback:
                    self._setback -= 1
                else:
                    most -= 1
                if most > 0:
                    continue
                self.undecided = True
                break
            return eq_class
        return None

    def _helped_by(self, eq_class: EquivalenceClass) -> str:
        try:
            return self._index(eq_class).helped_by(eq_class)
        except Exception as error:
            faults.report("planning", error, job=eq_class.head()[1].key)
            return "Rouse failed in testing what it waits for"

    def _index(self, eq_class: EquivalenceClass) -> HintIndex[EquivalenceClass]:
        return self._turns[eq_class.own].index

    def _requeue(self, eq_class: EquivalenceClass) -> None:
        self._turns[eq_class.own].requeue(eq_class, eq_class.head()[1])

    def _signal(self, eq_class: EquivalenceClass, hint: QueueingHint) -> None:
        self._index(eq_class).signal(eq_class, hint)
        self._requeue(eq_class)

    def _hint(self, eq_class: EquivalenceClass) -> None:
        if eq_class.rests_until > self._now:
            self._resting.put(eq_class, eq_class.rests_until)
            return
        eq_class.rests_until = self._now + eq_class.rest
        try:
            if self._index(eq_class).heeds_hints(eq_class):
                self._requeue(eq_class)
        except Exception as error:
            faults.report("planning", error, job=eq_class.head()[1].key)

    def _file_in_queue(self, eq_class: EquivalenceClass) -> None:
        if not eq_class.queue:
            return
        classes = self._in_queue.setdefault(eq_class.queue, KeyedHeap())
        if eq_class.jobs and not eq_class.stands_aside:
            classes.put(eq_class, eq_class.head()[0])
        else:
            classes.discard(eq_class)
        if (first := classes.first()) is None:
            del self._in_queue[eq_class.queue]
        elif first[1].parked and self._index(first[1]).awaits(first[1], Signal(Topic.FIRST_IN_QUEUE)):
            self._signal(first[1], Signal(Topic.FIRST_IN_QUEUE))

    def _unpark(self, eq_class: EquivalenceClass) -> None:
        if eq_class.parked:
            eq_class.parked = False
            self._index(eq_class).remove(eq_class)
            self._watchdogs.discard(eq_class)
            self._alarms.discard(eq_class)
            self._resting.discard(eq_class)
            self.unfinished.discard(eq_class)
            self._hinted.pop(eq_class, None)

    def _rerank(self, eq_class: EquivalenceClass) -> None:
        if eq_class.parked:
            self._turns[eq_class.own].rerank(eq_class, eq_class.head()[1])
        else:
            self._requeue(eq_class)
        self._file_in_queue(eq_class)
