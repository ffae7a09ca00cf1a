"""Whether a job's queue lets it start, and if not, why and until when."""

from datetime import UTC, datetime

from cache.model.decision import Cause, Reason, Rejection
from cache.model.hints import At, QuotaRoom, Signal, Topic
from cache.model.job import Job, MinMembers, PodSet
from cache.model.queue import (
    JOBS,
    LIMIT_MARK,
    NO_FLAVOR,
    NON_PREEMPTIBLE,
    USER,
    Demand,
    FlavorResource,
    Limit,
    QueueId,
    Stop,
    demand,
    limit_of,
    unflavored,
    with_limits,
)
from cache.model.queue_policy import period_around
from cache.model.selectors import matches
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account

LEAD = "Waiting for quota"
_BARRED = "Waiting for its queue"


def queues_of(job: Job) -> list[QueueId]:
    return [queue for queue in dict.fromkeys(pod_set.queue for pod_set in job.sets) if queue]


def barrier(state: ClusterState, job: Job) -> Rejection | None:
    """Return a reason to wait that no freed quota would remove."""
    for queue in queues_of(job):
        account = state.queues.accounts.get(queue)
        if account is None:
            return Rejection(_BARRED, (Cause(Reason.QUEUE_MISSING, f"{queue} does not exist"),))
        if job.half_started or (job.repairs and _has_its_flavors(state, account)):
            continue  # What it has bound is of no use without the rest.
        if account.problem:
            return Rejection(_BARRED, (Cause(Reason.QUEUE_INACTIVE, account.problem.message),))
        if account.stop is not Stop.NONE:
            return Rejection(_BARRED, (Cause(Reason.QUEUE_INACTIVE, f"{queue} is stopped or closed"),))
        if account.policy.name and (job.workload or not job.running) and (spent := _spent_budget(state, account, job)):
            return spent
        if not matches(account.queue.namespaces, state.affinity.namespaces.get(job.namespace, {})):
            cause = Cause(Reason.NOT_ALLOWED, f"the namespaceSelector of {queue} does not select {job.namespace}")
            return Rejection(_BARRED, (cause,), hints=(Signal(Topic.NAMESPACE, job.namespace),))
    return None


def _has_its_flavors(state: ClusterState, account: Account) -> bool:
    return all(name in state.queues.flavors for group in account.queue.groups or () for name in group.flavors)


def _spent_budget(state: ClusterState, account: Account, job: Job) -> Rejection | None:
    flavored = account.queue.groups is not None
    wanted = {name for each in job.sets for name, _ in state.demands.requests(each.shape, flavored=flavored)}
    for above in account.path():
        policy = above.queue.policy
        for name, hours in (each for each in policy.hours if each[0] in wanted):
            start, end = period_around(state.now, policy.period)
            spent, _ = state.queues.meter.spent([each.queue.id for each in above.subtree()], name, start, state.now)
            if spent >= 3600 * hours:
                renews = f"renews on {datetime.fromtimestamp(end, UTC):%Y-%m-%d} at 00:00 UTC"
                text = f"{above.queue.id} has spent its budget of {name} for this {policy.period}, which {renews}"
                return Rejection("Waiting for its budget", (Cause(Reason.BUDGET, text),), hints=(At(end),))
    return None


def behind_others(queue: QueueId) -> Rejection:
    cause = Cause(Reason.QUEUE_ORDER, f"{queue} admits strictly in order, and another job comes first")
    return Rejection(_BARRED, (cause,), hints=(Signal(Topic.FIRST_IN_QUEUE), Signal(Topic.QUEUE, queue)))


def shortage(account: Account, wanted: Demand) -> Rejection | None:
    short = [(each, amount) for each, amount in wanted if amount > account.available(each)]
    if not short:
        return None
    short = [(each, amount) for each, amount in short if amount > account.potential(each)] or short
    # What more nodes would not mend comes first, since the first cause decides what autoscalers are told.
    causes = tuple(sorted((_cause(account, *each) for each in short), key=lambda it: it.reason is Reason.RESOURCES))
    # Each must be met, so one is enough to wait for.
    waited_at = account.bottleneck(short[0][0])[1] if limit_of(short[0][0])[0] else account
    edits = () if waited_at.root is account.root else (Signal(Topic.QUEUE, waited_at.queue.id),)
    return Rejection(LEAD, causes, hints=(QuotaRoom(waited_at.queue.id, *short[0]), *edits))


def is_capped(account: Account, wanted: Demand) -> bool:
    """Return whether a limit or the queue's number of jobs is in the way. Nothing is evicted or reserved for that."""
    return any(amount > account.available(each) for each, amount in wanted if each == JOBS or each[0] >= LIMIT_MARK)


def within_reach(account: Account, wanted: Demand) -> bool:
    return all(amount <= account.potential(flavor_resource) for flavor_resource, amount in wanted)


def pods_within(state: ClusterState, pod_set: PodSet) -> int:
    account = state.queues.accounts[pod_set.queue]
    return min(account.available(each) // amount for each, amount in state.demands.of(pod_set.shape, pod_set.limits))


def least_demand(state: ClusterState, job: Job, queue: QueueId) -> Demand:
    """Return, of each resource, the least that any start of these pods would charge to the queue."""
    asks = [
        dict(state.demands.of(pod_set.shape, pod_set.limits)) if pod_set.queue == queue else {} for pod_set in job.sets
    ]
    needs = sorted(job.minimums, key=lambda need: len(need.sets)) or [MinMembers(1, tuple(range(len(asks))))]
    least: dict[FlavorResource, int] = {}
    for name in {name for ask in asks for name in ask}:
        costs, taken = [ask.get(name, 0) for ask in asks], [0] * len(asks)
        for pods, sets in needs:
            for index in sorted(sets, key=costs.__getitem__):
                missing = max(0, pods - sum(taken[each] for each in sets))
                taken[index] = min(taken[index] + missing, len(job.sets[index].pods))
        least[name] = sum(cost * pods for cost, pods in zip(costs, taken, strict=True))
    limits = job.sets[0].limits
    for name, amount in with_limits(unflavored(state.demands.unpaid(each.shape for each in job.sets)), limits):
        least[name] = least.get(name, 0) + amount
    for name, amount in with_limits(unflavored(job.min_resources), limits):
        least[name] = max(least.get(name, 0), amount)
    return demand(least)


def _cause(account: Account, flavor_resource: FlavorResource, amount: int) -> Cause:
    limit, (flavor, resource) = limit_of(flavor_resource)
    never = amount > account.potential(flavor_resource)
    limiting = account.bottleneck(flavor_resource, idle=never)[1]
    what = resource if flavor == NO_FLAVOR else f"{resource} of flavor {flavor}"
    if limit:
        return Cause(Reason.OVER_LIMIT if never else Reason.QUOTA, _over_limit(limit, limiting, what, never=never))
    if flavor_resource in limiting.sized_by_nodes:  # More nodes would help, which autoscalers must be told.
        return Cause(Reason.RESOURCES, f"Insufficient {what} beyond what other queues are guaranteed")
    if flavor_resource == JOBS:
        return Cause(Reason.QUOTA, f"{limiting.queue.id} runs as many jobs as it may")
    if never:
        return Cause(Reason.OVER_LIMIT, f"it asks for more {what} than {account.queue.id} can ever have")
    above = "" if limiting is account else f", within the limits of {limiting.queue.id}"
    return Cause(Reason.QUOTA, f"{account.queue.id} has too little {what} left{above}")


def _over_limit(limit: Limit, limiting: Account, what: str, *, never: bool) -> str:
    left = f"has too little {what}" + ("" if never else " left")
    if limit == NON_PREEMPTIBLE:
        return f"non-preemptible work may use only the guarantee of {limiting.queue.id}, which {left}"
    if limit.startswith(USER):
        return (
            f"its user {'may never have so much' if never else 'has the most allowed of'} {what} in {limiting.queue.id}"
        )
    return f"its namespace's own quota, {limiting.queue.id}, {left}"
