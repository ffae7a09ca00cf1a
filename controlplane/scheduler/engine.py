"""Decides, with no I/O: takes changes from the state, plans the jobs that are awake, and parks those that fail."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random

from cache import faults
from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.heap import KeyedHeap, pop_due
from cache.model.cards import CardAsk
from cache.model.decision import Decision, Plan, Reason, Rejection, Reserving
from cache.model.gang import GangsKey, JobKey
from cache.model.job import Job
from cache.model.numa import ZoneAsk
from cache.model.pod import Pod
from cache.model.reservation import Reservation, ReservationKind, assume
from cache.state.cache import ClusterCache
from cache.state.job_builder import job_of
from cache.state.transaction import Transaction
from controlplane.planning.devices.amounts import measure
from controlplane.planning.order import FairOrder, one_turn
from controlplane.planning.policy import Policy
from controlplane.planning.quotas import behind_others
from controlplane.planning.reserving import left_to_peer
from controlplane.scheduler.long_searches import LongSearches
from controlplane.scheduler.planning_time import PeerWait, TenantShares
from controlplane.scheduler.recorder import Recorder
from controlplane.scheduler.replication.ring import next_members
from controlplane.scheduler.stale_reservations import StaleReservations
from controlplane.scheduler.stranded import Stranded
from controlplane.scheduler.waiting_limits import WaitingLimits
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

PEER_RESERVATION_SECONDS = 2.0
"""Seconds for which room is kept for a peer's better job, and then for which that job is passed over."""
REVIEWS_AT_ONCE = 500
"""One edit can change every waiting job, and leases and probes must have their turn meanwhile."""
_TESTS_AT_ONCE = 100
"""How many parked classes may have their hints tested in vain in one step."""
_CLOCK_MARGIN = 0.001
_SECONDS_FOR_A_PREDICTION = 0.1
_BACKOFF, _FAILURES_EXPIRE_AFTER = Backoff(1, 60), 600.0


@dataclass(slots=True)
class Tallies:
    evaluations: int = 0
    peer_evaluations: int = 0
    started_by_watchdog: int = 0
    preemptions: int = 0
    errors: int = 0


class Engine:
    def __init__(
        self,
        state: ClusterCache,
        *,
        identity: str,
        owns: Callable[[str], bool],
        policy: Policy,
        watchdog: float,
        gang_deadline: float,
        rng: Random,
        unix_time: Callable[[float], float] = float,
        clock: Callable[[], float] = float,
    ) -> None:
        """`unix_time` gives the time of day for a reading of the clock that its methods are given. `clock`
        reads that clock, to time the plans."""
        self._unix_time, self._clock = unix_time, clock
        self._state, self._identity, self._owns, self._rng = state, identity, owns, rng
        state.demands.measure = partial(measure, state.devices)
        self.backlog = Backlog(state, FairOrder(state), watchdog, rng)
        self.searches = LongSearches(state, self.backlog, policy)
        self._shares, self._peer_wait = TenantShares(self.backlog, clock), PeerWait(clock)
        self.transaction = Transaction(state)
        """The reservations made and ended since the last commit."""
        self._stale = StaleReservations(state, owns)
        self._next_predictions = 0.0
        self.stranded = Stranded(state.gangs, gang_deadline)
        self.tallies = Tallies()
        self.recorder = Recorder()
        self._unreviewed = OrderedDict[JobKey, None]()
        self._waiting_limits = WaitingLimits(state, self.backlog, self._unreviewed)
        self._in_order = True
        self._changed_gangs: dict[GangsKey, None] = {}
        self._backing_off = KeyedHeap[JobKey, float]()
        self._failures = Counter[JobKey]()
        self._failures_expire = KeyedHeap[JobKey, float]()
        self._peer_deadlines = KeyedHeap[JobKey, float]()
        self._peer_reservations: dict[JobKey, list[Reservation]] = {}
        self._own_jobs_first_until = 0.0
        """Room that a peer left unused is offered to own jobs first, or the peer's next job would hold it anew."""

    @property
    def lags(self) -> bool:
        """Whether changed jobs are yet to be filed, or requeued classes to be ordered. Until then none is planned."""
        return bool(self._unreviewed) or not self._in_order

    def absorb(self, now: float, most: int | None = None) -> None:
        """Brings the backlog in line with the state and the clock, but for jobs and classes beyond `most`."""
        for key in pop_due(self._peer_deadlines, now):
            if self._end_peer_reservation(key):
                self._backing_off.put(key, now + PEER_RESERVATION_SECONDS)
                self._own_jobs_first_until = now + PEER_RESERVATION_SECONDS
        for key in pop_due(self._backing_off, now):
            self._state.journal.job(key)
        for key in pop_due(self._failures_expire, now):
            del self._failures[key]
        if self._state.run_times.news and self._state.reservations.backfill and now >= self._next_predictions:
            self._predict_again(now)
        self._peer_wait.advance(now)
        self.backlog.run_timers(now)
        self._catch_up(now, most)

    def next_timer(self) -> float | None:
        firsts = [timers.first() for timers in (self._peer_deadlines, self._backing_off, self._failures_expire)]
        times = [*(first[0] for first in firsts if first), self.backlog.next_timer(), self.stranded.next_deadline()]
        times.append(self._peer_wait.alarm)
        moves = (each.until for by_key in self._state.reservations.moved.values() for each in by_key.values())
        due = self._state.workloads.next_deadline(), self._state.bookings.next_change, *moves
        times += (each - self._unix_time(0) + _CLOCK_MARGIN for each in due if each and each > self._state.now)
        return min((time for time in times if time is not None), default=None)

    @property
    def has_work(self) -> bool:
        if self.lags or self._stale.any:
            return True
        if eq_class := self.backlog.next(most=_TESTS_AT_ONCE):
            return not self._is_left_to_peer(eq_class)
        return self.backlog.undecided or self._shares.any_deferred

    def step(self, now: float) -> list[Reservation] | None:
        """Try the best job that is awake. Return its assumed reservations, or None if there is no such job."""
        self._catch_up(now, REVIEWS_AT_ONCE)
        if self._stale.any and not self.lags:
            self._stale.correct(self.transaction)
            self._catch_up(now, REVIEWS_AT_ONCE)
        if self.lags:
            return []
        self._shares.recall(idle=False)
        eq_class = self.backlog.next(peers=now >= self._own_jobs_first_until, most=_TESTS_AT_ONCE)
        if eq_class is None:
            if self.backlog.undecided:
                return []
            if self._shares.any_deferred:
                self._shares.recall(idle=True)
                return []
            self._own_jobs_first_until = 0.0
            return None
        if self._is_left_to_peer(eq_class):
            return None
        if self._shares.defers(eq_class):
            return []
        job = eq_class.head()[1]
        try:
            return self._attempt(eq_class, job, now)
        except Exception as error:
            faults.report("planning", error, job=job.key)
            self.back_off(job.key, now, "Rouse failed in planning it")
            return []

    def back_off(self, key: JobKey, now: float, cause: str = "") -> None:
        """Keep the job out of the backlog for a growing delay. An error gives no queueing hint."""
        if key in self._backing_off:  # The members of a gang fail together.
            return
        self.tallies.errors += 1
        self.recorder.deferred(key, cause)
        wait = _BACKOFF.after(self._failures[key])
        self._failures[key] += 1
        self._failures_expire.put(key, now + _FAILURES_EXPIRE_AFTER)
        self.set_aside(key, now + wait * self._rng.uniform(0.75, 1))

    def set_aside(self, key: JobKey, until: float) -> None:
        self._backing_off.put(key, until)
        self._state.journal.job(key)

    def reassign(self) -> None:
        """End the peer reservations, and review the jobs whose shard has a new owner."""
        for key in list(self._peer_reservations):
            self._peer_deadlines.discard(key)
            self._end_peer_reservation(key)
        for key in (*self.backlog.misfiled(self._owns), *self._state.reservations.by_job):
            self._state.journal.job(key)
        self._changed_gangs |= {gang.job_key: None for gang in self._state.gangs.by_key.values() if gang.groups}

    def take_changed_gangs(self) -> list[GangsKey]:
        changed, self._changed_gangs = self._changed_gangs, {}
        return list(changed)

    def _is_left_to_peer(self, eq_class: EquivalenceClass) -> bool:
        return not eq_class.own and self._peer_wait.waits_for(eq_class.head()[1].key)

    def _is_preempting(self, key: JobKey) -> bool:
        reservation = self._state.reservations.by_job.get(key)
        return reservation is not None and reservation.kind is ReservationKind.NOMINATED

    def _predict_again(self, now: float) -> None:
        """Review the waiting jobs whose run time may now be predictable. Large backlogs do so rarely."""
        queues, self._state.run_times.news = self._state.run_times.news, set()
        heads = ((each, each.head()[1]) for each in self.backlog.classes())
        jobs = [key for each, job in heads if job.queue in queues and not job.expected.is_own for key in each.jobs]
        for key in jobs:
            self._state.journal.job(key)
        self._next_predictions = now + _SECONDS_FOR_A_PREDICTION * len(jobs)

    def _catch_up(self, now: float, most: int | None) -> None:
        self._absorb_changes(now, most)
        self._in_order = self.backlog.catch_up(most)

    def _absorb_changes(self, now: float, most: int | None = None) -> None:
        try:
            self._state.advance(self._unix_time(now))
        except Exception as error:
            faults.report("reading", error)
        for moved in (each for by_key in self._state.reservations.moved.values() for each in by_key.values()):
            if moved.until <= self._state.now:
                self._unreviewed[moved.owner] = None
        changes, unreviewed = self._state.journal.take(), self._unreviewed
        for key in changes.jobs:
            unreviewed[key] = None
        for _ in range(min(len(unreviewed), most or len(unreviewed))):
            key = unreviewed.popitem(last=False)[0]
            try:
                self._review(key, now)
            except Exception as error:
                faults.report("reading", error, job=key)
                self.backlog.drop(key)
                self.back_off(key, now, "Rouse failed in reading it")
        self.backlog.requeue(changes, now)

    def _review(self, key: JobKey, now: float) -> None:
        if key in self._peer_reservations and self._is_preempting(key):
            self._peer_deadlines.discard(key)
            self._end_peer_reservation(key)
        if not isinstance(key, str):
            self.stranded.review(key, now)
            self._changed_gangs[key] = None
        job = None if key in self._backing_off or key in self.stranded.rolling_back else job_of(self._state, key)
        if job := self._waiting_limits.review(key, job):
            self.backlog.put(job, own=self._owns(job.shard))
        else:
            self.backlog.drop(key)
            self.searches.forget(key)
            self._state.moves_made.pop(key, None)
        self._stale.review(key, waits=job is not None)
        self.recorder.reviewed(key, None if job and job.amendment else job)

    def _attempt(self, eq_class: EquivalenceClass, job: Job, now: float) -> list[Reservation]:
        self.tallies.evaluations += eq_class.own
        self.tallies.peer_evaluations += not eq_class.own
        account, began = self._state.queues.accounts.get(eq_class.queue), self._clock()
        if account and account.queue.strict and not job.repairs and not self.backlog.is_first_in_queue(eq_class):
            decision: Decision = behind_others(eq_class.queue)
        elif not eq_class.own and self._is_preempting(job.key):
            decision = left_to_peer(job)
        else:
            is_contested = account and account.queue.fair and (len(eq_class.jobs) > 1 or self.backlog.awake > 1)
            decision = self.searches.plan(one_turn(job) if is_contested else job, may_reserve=eq_class.own)
        if eq_class.own and not job.amendment:
            self.recorder.tried(eq_class, job, decision)
        if not isinstance(decision, Plan):
            self._shares.note_failure(job.namespace, self._clock() - began)
            self._park(eq_class, job, decision, now)
            return []
        self._peer_wait.note_plan(self._clock() - began)
        reservations = self._assumed_reservations(job, decision)
        if not eq_class.own:
            expected = [assumed._replace(kind=ReservationKind.PEER) for assumed in reservations]
            self._peer_reservations.setdefault(job.key, []).extend(expected)
            self._peer_deadlines.put(job.key, now + PEER_RESERVATION_SECONDS)
            for assumed in expected:
                self._state.reservations.put(assumed)
            return []
        if eq_class.overdue:
            self.tallies.started_by_watchdog += 1
            fields = {"job": job.title, "reason": eq_class.told and eq_class.told.message}
            log.warning("a job started only thanks to the watchdog, which is a bug in Rouse", extra=fields)
        for assumed in reservations:
            self.transaction.reserve(assumed)
        self.transaction.reserve_for(job.key, None)
        for key in list(self._state.reservations.moved.get(job.mover, ()))[:1]:
            self.transaction.reserve_for(key, None)
        eq_class.search_rounds, eq_class.search_after = 0, 0
        return reservations

    def _park(self, eq_class: EquivalenceClass, job: Job, decision: Rejection | Reserving, now: float) -> None:
        reservation, rejection = (
            (decision.reservation, decision.rejection) if isinstance(decision, Reserving) else (None, decision)
        )
        if eq_class.own and reservation != self._state.reservations.by_job.get(job.key):
            if isinstance(decision, Reserving) and decision.displaces:
                self.transaction.reserve_for(decision.displaces, None)
            self.transaction.reserve_for(job.key, reservation)
            if isinstance(decision, Reserving) and decision.moves:
                self._state.moves_made[job.key] += 1
                for place in decision.moves:
                    self.transaction.reserve(place)
            self.tallies.preemptions += bool(reservation and any(victim.reason for victim in reservation.victims))
            # A job with a reservation has a class of its own. One that has lost it takes its new class's decision.
            self._absorb_changes(now)
            if reservation and (own_class := self.backlog.class_of(job.key)):
                self.backlog.park(own_class, rejection, now)
                self._record_parking(own_class, job)
        else:
            self.backlog.park(eq_class, rejection, now)
            self._record_parking(eq_class, job)
        if job.sets[0].admitted_as and rejection.reason in (Reason.DEVICES, Reason.CARDS, Reason.RESOURCES):
            self._state.repairs.note_rejection(job.sets[0].sample, for_devices=rejection.reason is not Reason.RESOURCES)

    def _record_parking(self, eq_class: EquivalenceClass, job: Job) -> None:
        if not job.amendment:
            self.recorder.parked(eq_class, job)

    def _assumed_reservations(self, job: Job, decision: Plan) -> list[Reservation]:
        if workload := job.workload:
            names = workload.uid, workload.namespace, workload.name, workload.version
            entangled = bool(decision.assignments)  # Only its templates tell how much room its assignments take.
            return [
                assume(
                    *names, "", (), self._identity, entangled, subject=workload.subject, admission=decision.admission
                )
            ]
        uids = [assignment.pod.uid for assignment in decision.assignments]
        ring = next_members(self._state, job, uids)
        return [
            assume(
                pod.uid,
                pod.namespace,
                pod.name,
                pod.version,
                node,
                pod.shape.requests,
                self._identity,
                bool(job.layout or job.sets[0].limits or job.min_resources) or not _reservation_describes(pod),
                volumes,
                following,
                queue=queue,
                allocations=allocations,
            )
            for (pod, node, volumes, queue, allocations), following in zip(decision.assignments, ring, strict=True)
        ]

    def _end_peer_reservation(self, key: JobKey) -> bool:
        """Return whether the peer had left any of the room unused."""
        unused = [each for each in self._peer_reservations.pop(key) if each.uid in self._state.reservations.peer]
        for each in unused:
            self._state.reservations.remove(each)
        return bool(unused)


def _reservation_describes(pod: Pod) -> bool:
    """Return whether its requests and allocations are all that a peer must know of it."""
    shape = pod.shape
    if shape.entangles(pod.matches) or shape.volumes:
        return False
    return not shape.asks or all(isinstance(ask, CardAsk | ZoneAsk) for ask in shape.asks)
