"""How long a job waits before capacity is reserved for it. Reserved capacity idles, so that has to be worth it."""

from collections.abc import Sequence

from cache.model.job import Job
from cache.model.queue import Whom
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from controlplane.planning.options import Option
from controlplane.planning.policy import Policy

_SHORT_DRAIN, _WAIT_FOR_A_DRAIN = 900, 16
_DAY = 24 * 3600


def earliest_reservation(state: ClusterState, job: Job, options: Sequence[Option], policy: Policy) -> float:
    """Return the time before which the job gets no reservation.

    A borrower that would soon be reclaimed waits a day from its creation or eviction. The nodes would be drained for a
    run that is lost, and then again."""
    if all(_is_exposed(state, option) for option in options):
        return max(job.created, job.workload.requeued_at if job.workload else 0) + max(_DAY, policy.reserve_after)
    return job.created + policy.reserve_after


def worth_reserving_from(job: Job, start: float | None, now: float) -> float:
    """Return when a reservation with this start is due: at the job's turn, or sooner if the nodes drain quickly."""
    return job.created + min(job.delay, 0 if start is None else _WAIT_FOR_A_DRAIN * (start - now - _SHORT_DRAIN))


def _is_exposed(state: ClusterState, option: Option) -> bool:
    """Return whether the option borrows from a queue that is in use, and may take its guarantee back."""
    account = state.queues.accounts.get(option.job.queue)
    if not (account and account.parent and account.queue.reclaimable) or account.guarantees(option.demand):
        return False

    def lends(other: Account) -> bool:
        return any(other.own.get(each, 0) < other.nominal.get(each, 0) for each, _ in option.demand)

    active = (state.queues.accounts.get(queue) for queue in state.queues.members.keys() | state.history.queues)
    others = (each for each in active if each and each is not account and each.root is account.root)
    return any(each.queue.preemption.reclaim is not Whom.NOBODY and lends(each) for each in others)
