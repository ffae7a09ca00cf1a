"""Asks the planner about a changed job or a changed state."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cache.backlog.backlog import Backlog
from cache.model.decision import Cause, Decision, Plan, Reason, Rejection, Reserving, rejection_of
from cache.model.job import Job
from cache.state.cluster import ClusterState
from cache.state.transaction import Transaction
from controlplane.insight.shortfall import Lack, shortfall
from controlplane.insight.titles import title_of
from controlplane.planning.order import FairOrder
from controlplane.planning.plan import plan
from controlplane.planning.policy import Policy
from controlplane.planning.quotas import behind_others
from controlplane.planning.turns import JobsAhead


class OutOfTimeError(Exception):
    pass


class Change(NamedTuple):
    kind: str
    text: str
    size: float
    """Roughly how much it asks of anybody: about 1 for a line of the job's manifest."""
    job: Job
    edit: Callable[[Transaction], None] | None = None
    """Makes the change to the cluster, if there is one."""


class Probe:
    def __init__(self, state: ClusterState, backlog: Backlog, policy: Policy, seconds: float, *, scratch: bool) -> None:
        """Nodes and queues are edited only in a `scratch` state, which nobody schedules by."""
        self.state, self.scratch, self._backlog = state, scratch, backlog
        self._policy = policy._replace(reserve_after=0)  # A reservation is no start, and costs much to find.
        self._seconds_left = seconds
        self._ahead: dict[str, Job | None] = {}
        self._edits = 0
        self.jobs_ahead: JobsAhead | None = None
        self.workload_classes: Mapping[str, int] = {}
        """The value of each WorkloadPriorityClass."""

    @contextmanager
    def edited(self, change: Change) -> Iterator[None]:
        """Keep the change to the cluster in place, under any that are tried meanwhile."""
        with Transaction(self.state) as transaction:
            if change.edit:
                change.edit(transaction)
            self._edits += bool(change.edit)
            try:
                yield
            finally:
                self._edits -= bool(change.edit)

    def decision(self, job: Job) -> Decision:
        if not job.obstacle and self.ahead_of(job):
            return behind_others(job.queue)
        return plan(self.state, job, self._policy)

    def ahead_of(self, job: Job) -> Job | None:
        """Return the job that a strict queue or `perUser.maxWaiting` puts first, unless that is this one."""
        if job.obstacle and job.obstacle.reason is Reason.QUEUE_ORDER:
            competing = (each for each in self._backlog.classes() if each.queue == job.queue and not each.is_barred)
            jobs = (each for eq_class in competing for each in eq_class.jobs.values())
            own = (each for each in jobs if (each.user or each.namespace) == (job.user or job.namespace))
            return min(own, key=lambda each: each.seniority, default=None)
        account = self.state.queues.accounts.get(job.queue)
        if job.running or not (account and account.queue.strict):
            return None
        rank = FairOrder(self.state).rank
        if job.queue not in self._ahead:
            classes = (self._backlog.class_of(each.key) for each in self._backlog.waiting() if each.queue == job.queue)
            heads = (
                eq_class.head()[1]
                for eq_class in set(classes)
                if eq_class and eq_class.queue and not eq_class.stands_aside
            )
            self._ahead[job.queue] = min(heads, key=rank, default=None)
        first = self._ahead[job.queue]
        return first if first and first.key != job.key and rank(first) < rank(job) else None

    def after(self, change: Change) -> Decision:
        """Return the decision for the job after the change. Raise OutOfTimeError once the time is used up."""
        if self._seconds_left <= 0:
            raise OutOfTimeError
        began = time.thread_time()
        with self.edited(change), Transaction(self.state) as transaction:
            if self._edits and self.jobs_ahead:  # What the edits free goes to those first.
                self.jobs_ahead.start(transaction)
            decision = self.decision(change.job)
        self._seconds_left -= time.thread_time() - began
        if isinstance(decision, Reserving) and self._evicts_its_own(change.job, decision):
            return decision.rejection
        return decision

    def _evicts_its_own(self, job: Job, decision: Reserving) -> bool:
        """Return whether one replica would preempt another of the same object, which gains its user nothing."""
        victims = filter(None, (self.state.record_of(each.uid) for each in decision.reservation.victims if each.reason))
        own = title_of(self.state, job.workload or job.sets[0].sample)
        return any(title_of(self.state, each) == own for each in victims)


def starts(decision: Decision) -> bool:
    """Return whether the decision starts the job, at once, or as soon as its victims have left."""
    return isinstance(decision, Plan) or (isinstance(decision, Reserving) and bool(decision.reservation.victims))


@dataclass
class Case:
    """A job as it stands after the changes so far."""

    probe: Probe
    job: Job
    rejection: Rejection

    @property
    def state(self) -> ClusterState:
        return self.probe.state

    @cached_property
    def lacks(self) -> list[Lack]:
        return shortfall(self.state, self.job, self.rejection)

    def meets(self, *reasons: Reason, anywhere: bool = False) -> list[Cause]:
        causes = self.rejection.causes + (self.rejection.others if anywhere else ())
        return [cause for cause in causes if cause.reason in reasons]

    def is_eased_by(self, decision: Decision) -> bool:
        """Return whether a kind of obstacle has gone, though another may remain."""
        rejection = rejection_of(decision)
        return rejection is None or not _kinds(self.rejection) <= _kinds(rejection)

    def least(self, most: int, change: Callable[[int], Change], *, easing: bool = True) -> Iterator[Change]:
        """Of changes that grow from 1 to `most`, yield the first that starts the job, or failing that the first that
        eases it."""
        if most < 1:
            return
        utmost = self.probe.after(change(most))
        enough = starts if starts(utmost) else self.is_eased_by if easing and self.is_eased_by(utmost) else None
        if enough:
            found = bisect_left(range(1, most), True, key=lambda amount: enough(self.probe.after(change(amount))))
            yield change(found + 1)

    def unblocked(self) -> Job:
        return replace(self.job, obstacle=None)


def _kinds(rejection: Rejection) -> set[Reason]:
    # Too much for the queue ever, for the queue now, and for the room that is not reserved: each is still too much.
    alike = {Reason.OVER_LIMIT: Reason.QUOTA, Reason.RESERVED: Reason.RESOURCES}
    return {alike.get(cause.reason, cause.reason) for cause in rejection.causes}


Remedy = Callable[[Case], Iterator[Change]]
