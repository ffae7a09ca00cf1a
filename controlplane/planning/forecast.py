"""Each waiting job's position and its likely start, by playing the backlog forward on the planner itself."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from cache.backlog.tournament import Tournament
from cache.model.decision import Plan
from cache.model.gang import JobKey
from cache.model.job import Job
from cache.model.run_time import RunTime
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.quota.account import Account
from cache.state.transaction import Transaction, lifted
from controlplane.planning import quotas
from controlplane.planning.bookings import left_on, outside_bookings
from controlplane.planning.flavors import Flavors
from controlplane.planning.options import Option, pods_option
from controlplane.planning.order import FairOrder, likely_demand
from controlplane.planning.policy import Policy
from controlplane.planning.preemption.victim_groups import VictimGroup, VictimGroups
from controlplane.planning.preemption.victim_search import VictimSearch

_MOST_OPTIONS, _MOST_ENDS = 4, 3000
_EARLY, _LATE = 0.2, 0.9  # quantiles of run times
_EARLY_PART_OF_STATED = 0.25
_EXACT_STEPS = 8
"""While nothing starts, ever more ends are taken between two tries: one more for each so many that have passed."""


class Estimate(NamedTuple):
    """Times are Unix seconds, and None where they are unknown. It foresees no new work and no eviction."""

    position: int
    """From 1, among the waiting jobs of its queue, or among those that have none."""
    earliest: float | None = None
    latest: float | None = None
    expected: float | None = None
    """`Calibration` adds it."""


def forecast(
    state: ClusterState, waiting: Iterable[Job], policy: Policy, most_attempts: int = 2000
) -> dict[JobKey, Estimate]:
    """Jobs that wait for anything but room and quota are left out. After `most_attempts` only positions are given."""
    waiting = [job for job in waiting if not job.amendment]
    with lifted(state, state.reservations.by_job.values()):
        classes = _classes(state, waiting, policy)
        order = _in_order(state, classes, most_attempts)
        running, horizon = _ending_soonest(state)
        play = partial(_Play, state, policy, classes, dict(islice(order.items(), most_attempts)), running, horizon)
        # At best work ends early, and the job either passes others or is not passed. At worst all runs long.
        hopeful = [play(_EARLY, in_turn=each).starts(most_attempts) for each in (False, True)]
        cautious = play(_LATE, in_turn=True).starts(most_attempts)
    positions, estimates = Counter[str](), {}
    for job in order:
        positions[job.queue] += 1
        times = [starts[job.key] for starts in (*hopeful, cautious) if job.key in starts]
        estimates[job.key] = Estimate(positions[job.queue], min(times, default=None), cautious.get(job.key))
    return estimates | _by_bookings(state, [job for job in waiting if job not in order], policy)


def _by_bookings(state: ClusterState, jobs: list[Job], policy: Policy) -> dict[JobKey, Estimate]:
    """Estimate the jobs that only a booking will give enough quota."""
    estimates: dict[JobKey, Estimate] = {}
    for booked in sorted(state.bookings.open.values(), key=lambda each: each.booking.start):
        if own := [job for job in jobs if job.queue == booked.booking.queue != "" and job.key not in estimates]:
            with Transaction(state) as transaction:
                transaction.override_boosts(state.bookings.quota([booked]))
                firsts = (alike.jobs[0] for alike in _classes(state, own, policy))
                start = max(booked.booking.start, state.now)
                estimates |= {job.key: Estimate(1, start, start + policy.victim_timeout) for job in firsts}
    return estimates


class _AlikeJobs(NamedTuple):
    """Jobs that need the same."""

    jobs: list[Job]
    options: list[Option]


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


def _classes(state: ClusterState, waiting: Iterable[Job], policy: Policy) -> list[_AlikeJobs]:
    alike: dict[Hashable, list[Job]] = {}
    for job in waiting:
        if not job.obstacle:
            sets = tuple((each.shape, each.matches, len(each.pods), each.queue) for each in job.sets)
            alike.setdefault((sets, job.minimums, job.tenant, job.user, job.workload is None), []).append(job)
    classes = []
    for jobs in alike.values():
        if not quotas.barrier(state, jobs[0]):
            options = islice(
                (each for each in _options(state, jobs[0], policy) if not each.out_of_reach(state)), _MOST_OPTIONS
            )
            classes.append(_AlikeJobs(sorted(jobs, key=FairOrder(state).rank), list(options)))
    return [alike for alike in classes if alike.options]


def _options(state: ClusterState, job: Job, policy: Policy) -> Iterator[Option]:
    if job.workload is None:
        return iter([pods_option(state, job)])
    return Flavors(state, job, [need.pods for need in job.minimums], policy).options(fitting=False)


def _in_order(state: ClusterState, classes: list[_AlikeJobs], most: int) -> dict[Job, int]:
    """Return the order in which they would start if there were room for all, each with the number of its class.
    Beyond the first `most`, shares are no longer considered."""
    turns, rests = Tournament[int](state, FairOrder(state)), [iter(alike.jobs) for alike in classes]
    heads = [next(rest) for rest in rests]
    order: dict[Job, int] = {}
    for number, job in enumerate(heads):
        turns.put(number, job)
    with Transaction(state) as transaction:
        while len(order) < most and (first := turns.first()) is not None:
            order[job := heads[first]] = first
            if account := state.queues.accounts.get(job.queue):
                transaction.charge_quota(job.queue, likely_demand(account, job))
                turns.follow([job.queue])
            if following := next(rests[first], None):
                heads[first] = following
                turns.put(first, following)
            else:
                turns.discard(first)
    rank = FairOrder(state).rank
    others = [(job, number) for number, alike in enumerate(classes) for job in alike.jobs if job not in order]
    return order | dict(sorted(others, key=lambda each: rank(each[0])))


class _Play:
    def __init__(
        self,
        state: ClusterState,
        policy: Policy,
        classes: list[_AlikeJobs],
        order: dict[Job, int],
        running: list[VictimGroup],
        horizon: float,
        used: float,
        *,
        in_turn: bool,
    ) -> None:
        """`used` is the quantile of their run times that jobs take."""
        self._state, self._policy, self._classes, self._running = state, policy, classes, running
        self._horizon = horizon
        self._used, self._in_turn, self._now = used, in_turn, state.now
        self._waiting: list[list[tuple[int, Job]]] = [[] for _ in classes]
        for place, (job, number) in reversed(list(enumerate(order.items()))):
            self._waiting[number].append((place, job))
        self._ends: list[tuple[float, int, Callable[[], None]]] = []
        self._tickets = count()
        self._starts: dict[JobKey, float] = {}
        self._attempts = 0
        self._transaction = Transaction(state)

    def starts(self, most_attempts: int) -> dict[JobKey, float]:
        with self._transaction:
            removal = VictimSearch(self._state, self._transaction)
            for unit in self._running:
                if (end := unit.ends(self._now, self._used)) is not None and end < math.inf:
                    end = unit.started + self._part(unit.run_time) * (end - unit.started)
                    self._end_at(max(self._now, end), partial(removal.evict, unit))
            for booking, nodes, _ in self._state.bookings.open.values():
                self._end_at(booking.end, lambda: None)
                for unit in left_on(self._state, booking, nodes) if booking.evicts else ():
                    self._end_at(max(self._now, booking.start), partial(removal.evict, unit))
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
        """Return whether any still waits that is worth going on for."""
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
                self._charge(option, plan, 1)
                end = self._now + self._part(job.expected) * (job.expected.quantile(self._used) or math.inf)
                self._end_at(end, partial(self._charge, option, plan, -1))
                return True
        return False

    def _part(self, run_time: RunTime) -> float:
        """Return the part of its run time that work takes. A stated one is only an upper bound."""
        return _EARLY_PART_OF_STATED if self._used == _EARLY and not run_time.samples else 1

    def _end_at(self, end: float, end_it: Callable[[], None]) -> None:
        heapq.heappush(self._ends, (end, next(self._tickets), end_it))

    def _charge(self, option: Option, plan: Plan, sign: int) -> None:
        state = self._state
        for each in plan.assignments:
            row, shape = state.nodes.rows[each.node], each.pod.shape
            footprint = Footprint(row, shape.requests, shape, each.pod.matches, allocations=each.allocations)
            self._transaction.charge_node(footprint, sign)
        for queue, demand in option.charges(self._state, plan):
            self._transaction.charge_quota(queue, demand, sign)
