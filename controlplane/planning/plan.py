"""The planner's one entry point."""

from collections.abc import Iterator

from cache.model.decision import Decision, Plan, Rejection, Reserving
from cache.model.device_asks import DeviceAsk
from cache.model.hints import Paced, QueueingHint, QuotaRoom, Room, Signal, Topic
from cache.model.job import Job
from cache.model.search import Solution
from cache.state.cluster import ClusterState
from cache.state.devices.dra import ANY_CLASS, PUBLISHED
from cache.state.transaction import Transaction
from controlplane.planning import quotas
from controlplane.planning.attempt import Attempt
from controlplane.planning.bookings import outside_bookings
from controlplane.planning.devices.demand import hints_of
from controlplane.planning.plain import place_assigned, place_plain
from controlplane.planning.policy import Policy

_DEFAULTS = Policy()
_EFFORT_OF_A_DEAD_END = 6000


def plan(
    state: ClusterState,
    job: Job,
    policy: Policy = _DEFAULTS,
    *,
    may_reserve: bool = True,
    scale: int = 1,
    solution: Solution | None = None,
    brief: bool = False,
) -> Decision:
    """Decide a job's quota, nodes and victims together, as of `state.now`, and leave the state as it was.

    Without `may_reserve` the job gets only what is free. The searches have `scale` times their usual limits, or try
    nothing but the `solution` that a longer search has found. If `brief`, they give up at the first dead end.
    """
    if job.obstacle:
        return job.obstacle
    asked, job = job, outside_bookings(state, job, state.now) if state.bookings.open else job
    has_one_option = not (job.queue or job.workload or state.reservations.by_job)
    if has_one_option and (placed := place_plain(state, job, policy.placement)):
        return placed
    if job is asked and job.sets[0].admitted_as and (placed := place_assigned(state, job)):
        return placed
    state.search_budget.renew(scale, solution, brief=brief)
    try:
        with Transaction(state) as transaction:
            if job.kept_quota:
                transaction.evict(job.kept_quota, nodes=False)
            if job.amendment:
                transaction.charge_quota(job.queue, job.amendment.paid, -1)
            decision = quotas.barrier(state, job) or _decide(state, job, policy, may_reserve)
        limits_reached = tuple(sorted(state.search_budget.reached))
    finally:
        state.search_budget.renew()
    if isinstance(decision, Plan):
        return decision
    asked.reserve_from = job.reserve_from
    rejection = decision.rejection if isinstance(decision, Reserving) else decision
    if job is not asked:  # A booking that ends or is edited says so in this way.
        rejection = rejection.with_hints(Signal(Topic.NODES))
    if job.queue:
        rejection = rejection.with_hints(*_quota_hints(state, job, rejection))
    if limits_reached and not (isinstance(decision, Reserving) and decision.reservation.victims):
        rejection = rejection._replace(limits_reached=limits_reached).with_hints(Signal(Topic.SEARCH))
        rejection = _paced(rejection) if brief else rejection
    return decision._replace(rejection=rejection) if isinstance(decision, Reserving) else rejection


def _paced(rejection: Rejection) -> Rejection:
    """Return the rejection of a job that fails in room which seems enough, so that more room wakes it only seldom."""
    hints = tuple(each for each in rejection.hints if not isinstance(each, Room) and each != Signal(Topic.ROOM))
    return rejection._replace(hints=hints).with_hints(Paced(Signal(Topic.ROOM), _EFFORT_OF_A_DEAD_END))


def _quota_hints(state: ClusterState, job: Job, rejection: Rejection) -> Iterator[QueueingHint]:
    """Yield the changes, besides freed quota, after which the job may need less or be allowed more."""
    yield from (Signal(Topic.QUEUE, queue) for queue in quotas.queues_of(job))
    for ask in filter(None, (each.shape.ask(DeviceAsk) for each in job.sets)):
        yield from (*hints_of(ask), ANY_CLASS, PUBLISHED)
        if any(want.key for want in ask.wants) and (account := state.queues.accounts.get(job.queue)):
            yield Paced(Signal(Topic.QUOTA, account.root.queue.id))  # Another job may start paying for the claim.
    if kept := state.queues.charges.get(job.kept_quota):
        for hint in (each for each in rejection.hints if isinstance(each, QuotaRoom)):
            yield hint._replace(amount=max(1, hint.amount - dict(kept.demand).get(hint.flavor_resource, 0)))


def _decide(state: ClusterState, job: Job, policy: Policy, may_reserve: bool) -> Decision:
    templates = job.workload.templates if job.workload else ()

    def attempt(spared: int) -> Attempt:
        """Return an attempt with up to so many pods fewer in each set that can do without them."""
        sizes = [max(each.size - spared, min(each.minimum, each.size)) for each in templates]
        return Attempt(state, job, policy, sizes, may_reserve=may_reserve)

    # 1. Start all of it, or as much as a longer search has found room for, in free room or by preempting.
    solution = state.search_budget.solution
    found = zip(templates, solution.sets, strict=True) if solution else ()
    least = attempt(max((template.size - size for template, (size, _) in found), default=0))
    decision = least.start()

    # 2. Else as much of it as can start, if it can do with fewer pods.
    too_many, few_enough = 0, max((each.size - each.minimum for each in templates), default=0)
    if isinstance(decision, Rejection) and few_enough > 0 and not solution:
        least = attempt(few_enough)
        decision = least.start()
        while not isinstance(decision, Rejection) and few_enough - too_many > 1:
            middle = (too_many + few_enough) // 2
            if isinstance(larger := attempt(middle).start(), Rejection):
                too_many = middle
            else:
                decision, few_enough = larger, middle

    # 3. Else wait, with a reservation once it has waited long.
    return least.wait(decision) if isinstance(decision, Rejection) else decision
