"""The order in which the waiting jobs would start, and what those ahead of a job would take."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from cache.backlog.tournament import Tournament
from cache.model.decision import Plan
from cache.model.job import Job
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.transaction import Transaction
from controlplane.planning import quotas
from controlplane.planning.flavors import Flavors
from controlplane.planning.options import Option, pods_option
from controlplane.planning.order import FairOrder, likely_demand
from controlplane.planning.policy import Policy

_MOST_OPTIONS, _MOST_AHEAD = 4, 2000


class AlikeJobs(NamedTuple):
    """Waiting jobs that need the same, in order, with the options that they share."""

    jobs: list[Job]
    options: list[Option]


def alike_jobs(state: ClusterState, waiting: Iterable[Job], policy: Policy) -> list[AlikeJobs]:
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
            classes.append(AlikeJobs(sorted(jobs, key=FairOrder(state).rank), list(options)))
    return [alike for alike in classes if alike.options]


def _options(state: ClusterState, job: Job, policy: Policy) -> Iterator[Option]:
    if job.workload is None:
        return iter([pods_option(state, job)])
    return Flavors(state, job, [need.pods for need in job.minimums], policy).options(fitting=False)


def in_turns(state: ClusterState, classes: list[AlikeJobs], most: int) -> dict[Job, int]:
    """Return the jobs in the order in which they would start given room for all, each with its class's number.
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


def charge_start(state: ClusterState, transaction: Transaction, option: Option, plan: Plan, sign: int) -> None:
    for each in plan.assignments:
        row, shape = state.nodes.rows[each.node], each.pod.shape
        footprint = Footprint(row, shape.requests, shape, each.pod.matches, allocations=each.allocations)
        transaction.charge_node(footprint, sign)
    for queue, demand in option.charges(state, plan):
        transaction.charge_quota(queue, demand, sign)


class JobsAhead:
    """The waiting jobs that get new room or quota before a given one."""

    def __init__(self, state: ClusterState, waiting: Iterable[Job], job: Job, policy: Policy) -> None:
        self._state, self._policy = state, policy
        self._classes = alike_jobs(state, (each for each in waiting if not each.amendment), policy)
        order, rank = in_turns(state, self._classes, _MOST_AHEAD), FairOrder(state).rank
        if any(each.key == job.key for each in order):
            self.jobs = dict(takewhile(lambda each: each[0].key != job.key, order.items()))
        else:
            self.jobs = {each: number for each, number in order.items() if rank(each) < rank(job)}

    def start(self, transaction: Transaction) -> None:
        """Charge the jobs ahead that fit as things stand."""
        state, blocked = self._state, set[int]()
        for job, number in islice(self.jobs.items(), _MOST_AHEAD):
            reservation = state.reservations.by_job.get(job.key)
            if number in blocked and not reservation:
                continue
            before = transaction.checkpoint()
            transaction.lift([reservation] if reservation else ())
            for option in self._classes[number].options:
                state.search_budget.renew()
                if plan := option.fit_least(state, self._policy.placement):
                    charge_start(state, transaction, option, plan, 1)
                    break
            else:
                transaction.rollback(before)
                blocked.add(number)
