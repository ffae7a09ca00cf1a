"""Which job goes first."""

from dataclasses import replace

from cache.backlog.tournament import Rank
from cache.model.job import Job
from cache.model.queue import NO_FLAVOR, USER, Demand, FlavorResource, Tenancy, demand
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from controlplane.planning.backfill import large_jobs

# What a tenant uses now counts as if it went on for so many seconds, so that tenants with no past take turns.
_LOOKAHEAD = {Tenancy.IGNORED: 1.0, Tenancy.AFTER_PRIORITY: 1.0, Tenancy.BEFORE_PRIORITY: 300.0}


_NO_WEIGHT = 1e-30
_TURNS = 64  # A turn takes at most this part of a pod set.


class FairOrder:
    """Ranks jobs at each level of the tournament. A gang that is bound in part goes first at every level."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def rank(self, job: Job) -> Rank:
        return not job.half_started, -job.priority, job.share, not job.enqueued, job.created + job.delay, job.arrival

    def among_tenants(self, account: Account, job: Job) -> Rank:
        rank, tenancy = self.rank(job), account.queue.tenancy
        if tenancy is Tenancy.IGNORED:
            return rank
        place = 1 if tenancy is Tenancy.BEFORE_PRIORITY else 2
        return *rank[:place], self._past_use(account, job, job.tenant) / (job.weight or _NO_WEIGHT), *rank[place:]

    def among_users(self, account: Account, job: Job) -> Rank:
        """Rank the job among its tenant's users.

        After priority, the user goes first who will have used least once this job has run."""
        rank = self.rank(job)
        if account.queue.strict:
            return rank
        is_first = large_jobs.goes_first(self._state, job)
        # Or others take the nodes that have just come free, while it waits for the reserved ones.
        if job.reserved and not is_first:
            return *rank[:2], not job.recovers, -1, *rank[2:]
        seconds = job.expected.quantile(0.5) if job.expected.samples else 0
        more = {name: amount * (seconds or 0) for name, amount in job.total(job.sets).items()} if seconds else {}
        use = self._past_use(account, job, USER + job.user if job.user else job.tenant, more)
        return *rank[:2], not (is_first or job.recovers), use, *rank[2:]

    def among_siblings(self, account: Account, job: Job) -> Rank:
        """Queues within their guarantee go first, or they would evict the others. Then priority and share decide."""
        rank, wanted = self.rank(job), likely_demand(self._state.queues.accounts[job.queue], job)
        share = account.share(wanted) if account.queue.fair and not job.recovers else 0
        return (
            rank[0],
            not (job.recovers or account.within_guarantee(wanted)),
            -account.queue.priority,
            share,
            *rank[1:],
        )

    def _past_use(self, account: Account, job: Job, tenant: str, more: dict[str, float] | None = None) -> float:
        """Return the tenant's largest part of any resource, over time."""
        if job.recovers:
            return -1
        state = self._state
        consumed = state.history.consumed(job.queue, tenant, state.now, _LOOKAHEAD[account.queue.tenancy])
        for name, amount in (more or {}).items():
            consumed[name] = consumed.get(name, 0) + amount
        return account.largest_part(consumed.items())


def likely_demand(account: Account, job: Job) -> Demand:
    """Return the job's likely demand.

    Its flavors are yet to be chosen, so each resource counts under the first that it would not have to borrow."""
    totals = job.total(job.sets if job.minimums else job.sets[:1])
    if account.queue.groups is None:
        return demand({(NO_FLAVOR, name): amount for name, amount in totals.items()})
    wanted: dict[FlavorResource, int] = {}
    for group in account.queue.groups:
        for name in group.resources & totals.keys():
            flavor_resources = [(flavor, name) for flavor in group.flavors]
            wanted[
                next(
                    (s for s in flavor_resources if account.within_guarantee(((s, totals[name]),))), flavor_resources[0]
                )
            ] = totals[name]
    return demand(wanted)


def one_turn(job: Job) -> Job:
    """Return the job with few pods beyond its minimums, so that gangs which compete for the rest take turns."""
    if job.workload or job.layout or len(job.sets[0].pods) + len(job.sets) <= 2:
        return job
    sizes = [max(1, len(pod_set.pods) // _TURNS) for pod_set in job.sets]
    for pods, indexes in job.minimums:
        for index in indexes:
            sizes[index] = max(sizes[index], pods)
    sets = (pod_set._replace(pods=pod_set.pods[:size]) for pod_set, size in zip(job.sets, sizes, strict=True))
    return replace(job, sets=tuple(sets))
