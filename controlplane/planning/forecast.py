"""Each waiting job's position and its likely start, by playing the backlog forward on the planner itself."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from cache.model.gang import JobKey
from cache.model.job import Job
from cache.model.run_time import RunTime
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from cache.state.transaction import Transaction, lifted
from controlplane.planning.bookings import left_on, outside_bookings
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups
from controlplane.planning.preemption.victim_search import VictimSearch
from controlplane.planning.turns import AlikeJobs, alike_jobs, charge_start, in_turns

_MOST_ENDS = 3000
_EARLY, _LATE = 0.2, 0.9  # quantiles of run times
_EARLY_PART_OF_STATED = 0.25
_EXACT_STEPS = 8
"""While nothing starts, each try skips one more end of running work for every so many that have passed."""


class Estimate(NamedTuple):
    """Times are Unix seconds, and None where they are unknown. New work and evictions are not foreseen."""

    position: int
    """From 1, among the waiting jobs of its queue, or among those that have none."""
    earliest: float | None = None
    latest: float | None = None
    expected: float | None = None
    """`Calibration` adds it."""
    nodes: Sequence[str] = ()
    """Where it would start at the latest."""
    run_time: float | None = None
    with_overtaking: Sequence[float] = ()
    """Its starts if whatever fits may pass, with work that ends early and late. Most jobs start between them."""


def forecast(
    state: ClusterState, waiting: Iterable[Job], policy: Policy, most_attempts: int = 2000
) -> dict[JobKey, Estimate]:
    """Return an estimate for each job that waits only for room or quota.

    After `most_attempts`, only positions are given."""
    waiting = [job for job in waiting if not job.amendment]
    with lifted(state, state.reservations.by_job.values()):
        classes = alike_jobs(state, waiting, policy)
        order = in_turns(state, classes, most_attempts)
        running, horizon = _ending_soonest(state)
        play = partial(_Playout, state, policy, classes, dict(islice(order.items(), most_attempts)), running, horizon)
        # At best work ends early, and the job either passes others or is not passed. At worst all runs long.
        hopeful = [play(_EARLY, in_turn=each).starts(most_attempts) for each in (False, True)]
        cautious = (late := play(_LATE, in_turn=True)).starts(most_attempts)
        overtaking = hopeful[0], play(_LATE, in_turn=False).starts(most_attempts) if len(classes) > 1 else cautious
    positions, estimates = Counter[str](), {}
    for job in order:
        positions[job.queue] += 1
        times = [starts[job.key] for starts in (*hopeful, cautious) if job.key in starts]
        span = min(times, default=None), cautious.get(job.key), None
        likely = [starts[job.key] for starts in overtaking] if all(job.key in each for each in overtaking) else ()
        estimates[job.key] = Estimate(
            positions[job.queue], *span, late.nodes.get(job.key, ()), job.expected.quantile(0.5), likely
        )
    return estimates | _by_bookings(state, [job for job in waiting if job not in order], policy)


def _by_bookings(state: ClusterState, jobs: list[Job], policy: Policy) -> dict[JobKey, Estimate]:
    """Estimate the jobs that only a booking will give enough quota."""
    estimates: dict[JobKey, Estimate] = {}
    for booked in sorted(state.bookings.open.values(), key=lambda each: each.booking.start):
        if own := [job for job in jobs if job.queue == booked.booking.queue != "" and job.key not in estimates]:
            with Transaction(state) as transaction:
                transaction.override_boosts(state.bookings.quota([booked]))
                firsts = (alike.jobs[0] for alike in alike_jobs(state, own, policy))
                start = max(booked.booking.start, state.now)
                estimates |= {job.key: Estimate(1, start, start + policy.victim_timeout) for job in firsts}
    return estimates


def _ending_soonest(state: ClusterState) -> tuple[list[VictimGroup], float]:
    """Return the running work that ends first, and the end of the last of it if there is more."""
    groups, learned = VictimGroups(state), bool(state.run_times.samples)
    pods = (pod for pod in state.pods.values() if pod.node and not (pod.finished or pod.pod_set))
    known = [
        pod.uid
        for pod in pods
        if pod.terminating
        or pod.terms.run_time
        or (pod.ours and (learned or state.job_terms or pod.uid in state.queues.charges))
    ]
    groups.add(
        [*known, *state.workloads.admitted, *(pod.uid for pod in state.pods.values() if pod.terminating and pod.node)]
    )
    ends = {group: end for group in groups.found if not group.spare and (end := group.ends(state.now)) is not None}
    soonest = heapq.nsmallest(_MOST_ENDS, ends, key=ends.__getitem__)
    return soonest, ends[soonest[-1]] if len(ends) > _MOST_ENDS else math.inf


class _Playout:
    """Plays the backlog forward once: running work ends, and waiting jobs start as room and quota come free."""

    def __init__(
        self,
        state: ClusterState,
        policy: Policy,
        classes: list[AlikeJobs],
        order: dict[Job, int],
        running: list[VictimGroup],
        horizon: float,
        quantile: float,
        *,
        in_turn: bool,
    ) -> None:
        """Jobs run for this `quantile` of their run times. With `in_turn`, none overtakes a job that is blocked."""
        self._state, self._policy, self._classes, self._running = state, policy, classes, running
        self._horizon = horizon
        self._quantile, self._in_turn, self._now = quantile, in_turn, state.now
        self._waiting: list[list[tuple[int, Job]]] = [[] for _ in classes]
        for place, (job, number) in reversed(list(enumerate(order.items()))):
            self._waiting[number].append((place, job))
        self._ends: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self._starts: dict[JobKey, float] = {}
        self.nodes: dict[JobKey, list[str]] = {}
        self._attempts = 0
        self._transaction = Transaction(state)

    def starts(self, most_attempts: int) -> dict[JobKey, float]:
        with self._transaction:
            search = VictimSearch(self._state, self._transaction)
            for group in self._running:
                if (end := group.ends(self._now, self._quantile)) is not None and end < math.inf:
                    end = group.started + self._part(group.run_time) * (end - group.started)
                    self._end_at(max(self._now, end), partial(search.evict, group))
            for booking, nodes, _ in self._state.bookings.open.values():
                self._end_at(booking.end, lambda: None)
                for group in left_on(self._state, booking, nodes) if booking.evicts else ():
                    self._end_at(max(self._now, booking.start), partial(search.evict, group))
            passed = started = 0
            while self._start_what_fits(most_attempts) and self._may_go_on():
                passed, started = passed * (started == len(self._starts)), len(self._starts)
                goal = passed + 1 + passed // _EXACT_STEPS
                while self._may_go_on() and (passed < goal or self._ends[0][0] == self._now):
                    self._now, _, end_it = heapq.heappop(self._ends)
                    end_it()
                    passed += 1
        return self._starts

    def _may_go_on(self) -> bool:
        return bool(self._ends) and self._ends[0][0] < self._horizon

    def _start_what_fits(self, most_attempts: int) -> bool:
        """Start the jobs that fit now. Return whether any still wait, and attempts are left."""
        state = self._state
        heads = [(jobs[-1][0], number) for number, jobs in enumerate(self._waiting) if jobs]
        heapq.heapify(heads)
        blocked_nodes, blocked_queues = np.zeros(state.nodes.size, np.bool_), set[Account]()
        while heads and self._attempts < most_attempts:
            number = heapq.heappop(heads)[1]
            jobs, options = self._waiting[number], self._classes[number].options
            account = state.queues.accounts.get(jobs[-1][1].queue)
            shapes = [each.shape for option in options if option.on_nodes for each in option.on_nodes.sets]
            masks = [state.nodes.traits.usable(shape.rule) for shape in shapes]
            if account in blocked_queues or any((mask & blocked_nodes).any() for mask in masks):
                continue
            if self._start(jobs[-1][1], options):
                jobs.pop()
                heads += [(jobs[-1][0], number)] if jobs else []
                heapq.heapify(heads)
            elif account and (account.queue.strict or (self._in_turn and options[0].quota_shortage(state))):
                blocked_queues.add(account)
            elif self._in_turn:
                blocked_nodes = np.logical_or.reduce([blocked_nodes, *masks])
        return self._attempts < most_attempts and any(self._waiting)

    def _start(self, job: Job, options: list[Option]) -> bool:
        for option in options:
            self._attempts += 1
            self._state.search_budget.renew()
            if option.on_nodes and self._state.bookings.open:
                option = replace(
                    option, on_nodes=outside_bookings(self._state, replace(option.on_nodes, terms=job.terms), self._now)
                )
            if plan := option.fit_least(self._state, self._policy.placement):
                self._starts[job.key] = self._now
                self.nodes[job.key] = list({each.node for each in plan.assignments})
                charge = partial(charge_start, self._state, self._transaction, option, plan)
                charge(1)
                end = self._now + self._part(job.expected) * (job.expected.quantile(self._quantile) or math.inf)
                self._end_at(end, partial(charge, -1))
                return True
        return False

    def _part(self, run_time: RunTime) -> float:
        """Return the part of its run time that work takes. A stated one is only an upper bound."""
        return _EARLY_PART_OF_STATED if self._quantile == _EARLY and not run_time.samples else 1

    def _end_at(self, end: float, end_it: Callable[[], None]) -> None:
        heapq.heappush(self._ends, (end, next(self._tickets), end_it))
