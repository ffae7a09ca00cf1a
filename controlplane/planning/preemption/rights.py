"""Whom a job may evict. One set of rules serves pod priority, Kueue's policies, and Volcano's and ACK's reclaim."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property

from cache.model.hints import Signal, Topic
from cache.model.job import Job
from cache.model.queue import JOBS, FlavorResource, Preemption, QueueId, Whom
from cache.model.reservation import PreemptionReason, Reservation
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from cache.state.quota.queues import Charge
from cache.state.transaction import Transaction, lifted
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup
from controlplane.planning.preemption.victim_search import VictimSearch

FOREIGN = (PreemptionReason.RECLAIM, PreemptionReason.FAIR_SHARE, PreemptionReason.BORROWING)
"""The grounds that hold only while the victim's queue borrows."""
_NO_RIGHTS = Preemption()
_Claim = tuple[int, float]


def prospects(state: ClusterState, option: Option) -> tuple[bool, list[Signal]]:
    """A quick look at whether the queue tree may hold victims for it, and if not, what could change that."""
    job, account = option.job, state.queues.accounts.get(option.job.queue)
    if account is None or not job.terms.preempts:
        return False, []
    if _is_capped(account, option):
        return False, [Signal(Topic.QUOTA_FREED, account.root.queue.id)]
    policy, signals = account.queue.preemption, []
    if policy.within is not Whom.NOBODY:
        if _outranks_in_own_queue(state, job, policy.within):
            return True, []
        signals.append(Signal(Topic.LOWEST_PRIORITY, job.queue))
    if policy.reclaim is not Whom.NOBODY and account.parent:
        below_root = [each for each in account.path() if each.parent]
        if account.queue.fair_preemption or policy.borrow_up_to is not None:
            return True, []
        if any(each.entitled_to(option.demand) for each in below_root):
            return True, []
        if any(flavor_resource in each.nominal for each in below_root for flavor_resource, _ in option.demand):
            signals.append(Signal(Topic.QUOTA_FREED, account.root.queue.id))
    return False, signals


def outranks_unqueued_work(state: ClusterState, job: Job) -> bool:
    return job.terms.preempts and state.residents.lowest < job.pod_priority


class Rights:
    """With `within`, the job must end up within its queue's entitlement, and may reclaim on that promise."""

    def __init__(
        self, state: ClusterState, option: Option, binding: Sequence[Reservation], *, lacks_nodes: bool
    ) -> None:
        """`binding` are the holds that are still charged."""
        self._state, self._job, self._demand = state, option.job, option.demand
        self._binding = [
            reservation
            for reservation in binding
            if reservation.quota and not (reservation.victims and reservation.queue == self._job.queue)
        ]
        self.account = account = state.queues.accounts.get(option.job.queue)
        self._policy = account.queue.preemption if account and option.job.terms.preempts else _NO_RIGHTS
        if account and _is_capped(account, option):
            self._policy = _NO_RIGHTS
        self._fair = account is not None and account.queue.fair_preemption
        short = [
            flavor_resource
            for flavor_resource, amount in option.demand
            if account and amount > account.available(flavor_resource)
        ]
        self._contested: list[FlavorResource] = (
            [flavor_resource for flavor_resource, _ in option.demand] if lacks_nodes else short
        )
        self._reserves = option.job.reserved and state.yielders > 0
        self._forks: dict[QueueId, tuple[Account, Account] | None] = {}
        self._use_from: dict[tuple[QueueId, int], Counter[FlavorResource]] = {}
        with self.true_shares():
            self._entitled = [each for each in (account.path() if account else ()) if each.entitled_to(option.demand)]

    def true_shares(self) -> AbstractContextManager[object]:
        """A queue does not borrow, and so is not evicted from, for quota that is only held."""
        return lifted(self._state, self._binding, nodes=False)

    def queues(self) -> list[QueueId]:
        """Those in which it may find victims: its own, and then the others as their turn would come."""
        account, queues = self.account, self._state.queues
        if account is None:
            return []
        own = [account.queue.id] if self._policy.within is not Whom.NOBODY or self._reserves else []
        if self._policy.reclaim is Whom.NOBODY and not self._reserves:
            return own
        others = [each for each in self._borrowers() if each is not account and each.queue.id in queues.members]
        claim = cache(_claim_to_stay)

        def turn(other: Account) -> tuple[list[_Claim], int]:
            return _turn(other, claim) if other.queue.fair else [], min(queues.priorities[other.queue.id])

        return own + [each.queue.id for each in sorted(others, key=turn)]

    @cached_property
    def exposed(self) -> set[QueueId] | None:
        """Those of its `queues` that do not borrow merely by a hold. None if it may evict in any queue."""
        with self.true_shares():
            return None if self._reserves else set(self.queues())

    def may_find_victims(self, is_in_the_way: Callable[[QueueId], bool]) -> bool:
        """A quick look. Of the other queues, only those count that are in its way."""
        state, job = self._state, self._job
        if self.exposed is None or outranks_unqueued_work(state, job):
            return True
        if job.queue in self.exposed and _outranks_in_own_queue(state, job, self._policy.within):
            return True
        return any(map(is_in_the_way, self.exposed - {job.queue}))

    def modes(self, units: Sequence[VictimGroup]) -> list[bool]:
        """The values of `within` to try, in Kueue's order."""
        foreign = [unit for unit in units if self.reason(unit, within=True) in FOREIGN]
        if self._fair or not foreign:
            return [False]
        modest = self._policy.borrow_up_to is None and not any(self.reason(u, within=False) in FOREIGN for u in foreign)
        return [True, False] if modest else [False, True]

    def keeps_promise(self, *, within: bool) -> bool:
        return not (within and self.account) or self.account.entitled_to(self._demand)

    def reason(self, unit: VictimGroup, *, within: bool) -> PreemptionReason | None:
        """What the policies allow. Whether the victim's queue borrows is for `stands`."""
        job = self._job
        if self._reserves and unit.terms.yields and job.seniority < unit.seniority and not self._could_reclaim(unit):
            return PreemptionReason.RESERVATION
        if not unit.queue:
            return PreemptionReason.POD_PRIORITY if job.terms.preempts and unit.priority < job.pod_priority else None
        if unit.queue == job.queue:
            return PreemptionReason.PRIORITY if self._allows(self._policy.within, unit) else None
        fork = self._fork(unit.queue)
        if fork is None or not self._allows(self._policy.reclaim, unit):
            return None
        if self._fair:
            return PreemptionReason.RECLAIM if self.account in self._entitled else PreemptionReason.FAIR_SHARE
        if any(fork[0] in each.path() for each in self._entitled):
            return PreemptionReason.RECLAIM
        most = self._policy.borrow_up_to
        if most is not None and unit.priority < job.priority and unit.priority <= most:
            return None if self._could_promise(unit) else PreemptionReason.BORROWING
        return PreemptionReason.RECLAIM if within and not self._could_promise(unit) else None

    def stands(self, unit: VictimGroup, reason: PreemptionReason) -> bool:
        """Whether the ground still holds, with the earlier victims gone."""
        if reason not in FOREIGN:
            return reason is not PreemptionReason.RESERVATION or not self._could_reclaim(unit)
        fork, account = self._fork(unit.queue), self._state.queues.accounts[unit.queue]
        if fork is None or not self._borrows(account):
            return False
        charges = (self._state.queues.charges.get(uid) for uid in unit.parts)
        if not any(
            flavor_resource in self._contested for charge in charges if charge for flavor_resource, _ in charge.demand
        ):
            return False
        # Strictly less, or two queues with equal shares would evict each other in turn.
        return reason is not PreemptionReason.FAIR_SHARE or self._share_after(fork[0]) < fork[1].share()

    def overshoots(self, unit: VictimGroup, reason: PreemptionReason) -> bool:
        """Asked with the unit gone: whether its queue would be left with less than the job's."""
        fork = self._fork(unit.queue) if reason is PreemptionReason.FAIR_SHARE else None
        return fork is not None and self._share_after(fork[0]) > fork[1].share()

    def greediest_first(self, units: Sequence[VictimGroup]) -> list[VictimGroup]:
        """Takes each queue's units in turn from the branch with the lowest priority, and then the highest share."""
        accounts, lines = self._state.queues.accounts, dict[Account, list[VictimGroup]]()
        for unit in reversed(units):
            lines.setdefault(accounts[unit.queue], []).append(unit)
        if len(lines) < 2 or not any(account.queue.fair for account in lines):
            return list(units)
        with Transaction(self._state) as transaction, self.true_shares():
            removal = VictimSearch(self._state, transaction, nodes=False)
            claims = {each: _claim_to_stay(each) for account in lines for each in account.path()}
            turns = {leaf: _turn(leaf, claims.__getitem__) for leaf in lines}
            branches: dict[Account, list[Account]] = {}
            for leaf in lines:
                branches.setdefault(_branch(leaf), []).append(leaf)
            while turns:
                account = min(turns, key=turns.__getitem__)
                removal.take(lines[account].pop())
                if not lines[account]:
                    del turns[account]
                if (now := {each: _claim_to_stay(each) for each in account.path()}).items() <= claims.items():
                    continue
                claims |= now
                for leaf in filter(turns.__contains__, branches[_branch(account)]):
                    turns[leaf] = _turn(leaf, claims.__getitem__)
            return list(removal.units)

    def _could_reclaim(self, unit: VictimGroup) -> bool:
        """Whether it lies within its queue's entitlement, while the job would borrow from that."""
        if self.account in self._entitled or self._fork(unit.queue) is None:
            return False
        return not self._state.queues.accounts[unit.queue].borrows(
            [flavor_resource for flavor_resource, _ in self._demand]
        )

    def _could_promise(self, unit: VictimGroup) -> bool:
        """Whether it, too, would be within its entitlement by evicting in its own queue. It would then strike back."""
        queues = self._state.queues
        account = queues.accounts[unit.queue]
        if account.queue.preemption.within is Whom.NOBODY or account.queue.preemption.reclaim is Whom.NOBODY:
            return False
        if (key := (unit.queue, unit.priority)) not in self._use_from:
            peers_count = account.queue.preemption.within is Whom.LOWER
            staying = (
                c for c in queues.members.get(unit.queue, {}).values() if c.priority + peers_count > unit.priority
            )
            self._use_from[key] = _total(staying)
        use = self._use_from[key]
        if account.queue.preemption.within is not Whom.LOWER:
            use = use + _total(charge for uid in unit.parts if (charge := queues.charges.get(uid)))
        counted = [flavor_resource for flavor_resource in use if flavor_resource in account.nominal]
        return bool(counted) and all(
            use[flavor_resource] <= account.nominal[flavor_resource] for flavor_resource in counted
        )

    def _share_after(self, ours: Account) -> float:
        with Transaction(self._state) as transaction:
            transaction.charge_quota(self._job.queue, self._demand)
            return ours.share()

    def _allows(self, whom: Whom, unit: VictimGroup) -> bool:
        if whom is Whom.LOWER_OR_NEWER:
            return self._job.seniority < unit.seniority
        return whom is Whom.ANYBODY or (whom is Whom.LOWER and unit.priority < self._job.priority)

    def _borrows(self, other: Account) -> bool:
        """Whether it borrows, as does each queue between it and the common ancestor."""
        ours = set(self.account.path() if self.account else ())
        return all(self._lives_beyond(each) for each in other.path() if each not in ours)

    def _borrowers(self) -> list[Account]:
        """One pass down the tree, which leaves out all below a queue that does not borrow."""
        assert self.account
        ours, found = set(self.account.path()), [self.account.root]
        for parent in found:
            found += (each for each in parent.children if self._reserves or each in ours or self._lives_beyond(each))
        return found

    def _lives_beyond(self, other: Account) -> bool:
        return other.queue.reclaimable and other.borrows(self._contested)

    def _fork(self, queue: QueueId) -> tuple[Account, Account] | None:
        """The two children of the common ancestor: ours, and theirs."""
        if queue not in self._forks:
            self._forks[queue] = _fork(self.account, self._state.queues.accounts.get(queue))
        return self._forks[queue]


def _outranks_in_own_queue(state: ClusterState, job: Job, whom: Whom) -> bool:
    lowest = min(state.queues.priorities.get(job.queue, ()), default=math.inf)
    return lowest < job.priority or (lowest == job.priority and whom is not Whom.LOWER)


def _fork(own: Account | None, other: Account | None) -> tuple[Account, Account] | None:
    if other is None or own is None or other.root is not own.root:
        return None
    pairs = zip(reversed(list(own.path())), reversed(list(other.path())), strict=False)
    return next(((ours, theirs) for ours, theirs in pairs if ours is not theirs), None)


def _claim_to_stay(account: Account) -> _Claim:
    return account.queue.priority, -account.share()


def _turn(leaf: Account, claim: Callable[[Account], _Claim]) -> list[_Claim]:
    """Lower is evicted from first. Branches are compared where they part, so the root's claim leads."""
    return [claim(each) for each in leaf.path()][::-1]


def _branch(account: Account) -> Account:
    """The child of the root that it lies under. Its use changes no share outside that."""
    return next(each for each in account.path() if each.parent in (None, account.root))


def _total(charges: Iterable[Charge]) -> Counter[FlavorResource]:
    total = Counter[FlavorResource]()
    for charge in charges:
        total.update(dict(charge.demand))
    return total


def _is_capped(account: Account, option: Option) -> bool:
    """A cap on the number of jobs makes them wait their turn, and is no reason to evict."""
    return account.available(JOBS) < dict(option.demand).get(JOBS, 0)
