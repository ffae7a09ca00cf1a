"""Decides whom a job may evict, under pod priority, Kueue's policies, and Volcano's and ACK's reclaim."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

from cache.model.hints import Signal, Topic
from cache.model.job import Job
from cache.model.queue import FlavorResource, Preemption, QueueId, Whom
from cache.model.reservation import PreemptionReason, Reservation
from cache.model.resources import MAX_AMOUNT
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from cache.state.quota.queues import Charge
from cache.state.transaction import Transaction
from controlplane.planning.options import Option
from controlplane.planning.preemption.costs import Costs
from controlplane.planning.preemption.scarcity import Scarcity
from controlplane.planning.preemption.victim_groups import VictimGroup
from controlplane.planning.preemption.victim_search import VictimSearch
from controlplane.planning.quotas import is_capped

CROSS_QUEUE = (PreemptionReason.RECLAIM, PreemptionReason.FAIR_SHARE, PreemptionReason.BORROWING)
"""The preemption reasons that apply only while the victim's queue borrows."""
_NEVER_PREEMPTS = Preemption()
_Rank = tuple[int, float]


def prospects(state: ClusterState, option: Option) -> tuple[bool, list[Signal]]:
    """Return whether the queue tree may have victims for the job, and if not, what could change that."""
    job, account = option.job, state.queues.accounts.get(option.job.queue)
    if account is None or not job.terms.preempts:
        return False, []
    if is_capped(account, option.demand):
        roots = dict.fromkeys(account.bottleneck(each)[1].root for each, _ in option.demand)
        return False, [Signal(Topic.QUOTA_FREED, root.queue.id) for root in roots]
    policy, signals = account.queue.preemption, []
    if policy.within is not Whom.NOBODY:
        if _outranks_in_own_queue(state, job, policy.within):
            return True, []
        signals.append(Signal(Topic.LOWEST_PRIORITY, job.queue))
    rooms = ((*account.bottleneck(each), amount) for each, amount in option.demand)
    at_own_ceiling = any(room < amount and limiting is account for room, limiting, amount in rooms)
    if policy.reclaim is not Whom.NOBODY and account.parent and not at_own_ceiling:
        below_root = [each for each in account.path() if each.parent]
        may_borrow = account.queue.fair_preemption or policy.borrow_up_to is not None
        if may_borrow or any(each.within_guarantee(option.demand) for each in below_root):
            return True, []
        if any(fr in each.nominal for each in below_root for fr, _ in option.demand):
            signals.append(Signal(Topic.QUOTA_FREED, account.root.queue.id))
    return False, signals


def outranks_unqueued_work(state: ClusterState, job: Job) -> bool:
    return job.terms.preempts and state.residents.lowest < job.pod_priority


class PreemptionRules:
    """Decides which victim groups one option may evict.

    With `within`, the job must end up within its queue's guarantee, and may reclaim on that condition."""

    def __init__(
        self, state: ClusterState, option: Option, blocking: Sequence[Reservation], *, lacks_nodes: bool
    ) -> None:
        """`blocking` are the reservations that are still charged."""
        self._state, self._job, self._demand = state, option.job, option.demand
        others = (each for each in blocking if not (each.victims and each.queue == self._job.queue))
        self._reserved_quota = Counter(charge for each in others for charge in each.quota)
        self.account = account = state.queues.accounts.get(option.job.queue)
        self._policy = _NEVER_PREEMPTS
        if account and option.job.terms.preempts and not is_capped(account, option.demand):
            self._policy = account.queue.preemption
        self._fair = account is not None and account.queue.fair_preemption
        self.lacks_nodes, self._on_nodes = lacks_nodes, option.on_nodes
        self._scarcity = Scarcity(state, option, lacks_nodes=lacks_nodes)
        self._has_reservation = option.job.reserved and state.evictable_count > 0
        self._diverging_by_queue: dict[QueueId, tuple[Account, Account] | None] = {}
        self._use_from: dict[tuple[QueueId, int], Counter[FlavorResource]] = {}
        with self.reserved_quota_lifted():
            self._within_guarantee = [
                each for each in (account.path() if account else ()) if each.within_guarantee(option.demand)
            ]

    @contextmanager
    def reserved_quota_lifted(self) -> Iterator[None]:
        """Lift reserved quota, so that no queue counts as a borrower for quota that it does not use yet."""
        with Transaction(self._state) as transaction:
            for (queue, demand), times in self._reserved_quota.items():
                transaction.charge_quota(queue, demand, -times)
            yield

    def queues(self) -> list[QueueId]:
        """Return the queues that may have victims: the job's own, and then the others in eviction order."""
        account, queues = self.account, self._state.queues
        if account is None:
            return []
        own = [account.queue.id] if self._policy.within is not Whom.NOBODY or self._has_reservation else []
        if self._policy.reclaim is Whom.NOBODY and not self._has_reservation:
            return own
        others = [each for each in self._borrowers() if each is not account and each.queue.id in queues.members]
        rank = cache(_eviction_rank)

        def key(other: Account) -> tuple[list[_Rank], int]:
            return _path_rank(other, rank) if other.queue.fair else [], min(queues.priorities[other.queue.id])

        return own + [each.queue.id for each in sorted(others, key=key)]

    @cached_property
    def candidate_queues(self) -> set[QueueId] | None:
        """The `queues` that do not borrow merely through a reservation. None if the job may evict in any queue."""
        with self.reserved_quota_lifted():
            return None if self._has_reservation else set(self.queues())

    def may_find_victims(self, is_in_the_way: Callable[[QueueId], bool]) -> bool:
        """Return whether any work may be evictable. Another queue counts only if it is in the job's way."""
        state, job = self._state, self._job
        if self.candidate_queues is None or outranks_unqueued_work(state, job):
            return True
        if job.queue in self.candidate_queues and _outranks_in_own_queue(state, job, self._policy.within):
            return True
        return any(map(is_in_the_way, self.candidate_queues - {job.queue}))

    def modes(self, groups: Sequence[VictimGroup]) -> list[bool]:
        """Return the values of `within` to try, in Kueue's order."""
        cross_queue = [group for group in groups if self.reason(group, within=True) in CROSS_QUEUE]
        if self._fair or not cross_queue:
            return [False]
        within_first = self._policy.borrow_up_to is None and not any(
            self.reason(group, within=False) in CROSS_QUEUE for group in cross_queue
        )
        return [True, False] if within_first else [False, True]

    def fits_guarantee(self, *, within: bool) -> bool:
        return not (within and self.account) or self.account.within_guarantee(self._demand)

    def reason(self, group: VictimGroup, *, within: bool) -> PreemptionReason | None:
        """Return why the policies let the job evict this group. `still_applies` tests whether its queue borrows."""
        job = self._job
        if (
            self._has_reservation
            and group.terms.evictable
            and job.seniority < group.seniority
            and not self._could_reclaim(group)
        ):
            return PreemptionReason.RESERVATION
        if not group.queue:
            return PreemptionReason.POD_PRIORITY if job.terms.preempts and group.priority < job.pod_priority else None
        if group.queue == job.queue:
            return PreemptionReason.PRIORITY if self._allows(self._policy.within, group) else None
        pair = self._diverging(group.queue)
        if pair is None or not self._allows(self._policy.reclaim, group):
            return None
        if self._fair:
            return PreemptionReason.RECLAIM if self.account in self._within_guarantee else PreemptionReason.FAIR_SHARE
        if any(pair[0] in each.path() for each in self._within_guarantee):
            return PreemptionReason.RECLAIM
        most = self._policy.borrow_up_to
        if most is not None and group.priority < job.priority and group.priority <= most:
            return None if self._could_retaliate(group) else PreemptionReason.BORROWING
        return PreemptionReason.RECLAIM if within and not self._could_retaliate(group) else None

    def contests(self, group: VictimGroup) -> bool:
        """Return whether another queue's group has anything that the job lacks. Call it before any eviction."""
        lacking, charges = self._scarcity.beside(group), map(self._state.queues.charges.get, group.parts)
        return any(each in lacking for charge in charges if charge for each, _ in charge.demand)

    def worth_trying(self, groups: list[VictimGroup], costs: Costs) -> list[VictimGroup]:
        """Return the groups that could be in a permitted set which lets the job start, by a quick bound.

        A queue gives up less than its excess and one more group. That bounds what each node can gain."""
        job, state = self._on_nodes, self._state
        if not (self.lacks_nodes and job and len(job.sets) == 1 and self._scarcity.by_amounts) or self._fair:
            return groups
        shape, nodes = job.sets[0].shape, state.nodes
        on_row: dict[int, dict[QueueId, list[VictimGroup]]] = {}
        for group in groups:
            for row in set(group.rows(state)):
                on_row.setdefault(row, {}).setdefault(group.queue, []).append(group)
        slots, useful = nodes.slots(shape.requests, nodes.traits.usable(shape.rule)), set[VictimGroup]()
        for row, by_queue in on_row.items():
            freed = {
                name: sum(self._most_freed(each, name, costs) for each in by_queue.values())
                for name, _ in shape.requests
            }
            most = min((nodes.spare(row, name) + freed[name]) // amount for name, amount in shape.requests)
            if most > slots[row]:
                slots[row] = most
                useful.update(*by_queue.values())
        if slots.sum() < max((need.pods for need in job.minimums), default=1):
            return []
        return sorted(groups, key=lambda group: group not in useful)

    def _most_freed(self, groups: list[VictimGroup], name: str, costs: Costs) -> int:
        """Return at most how much of a resource may be taken from these groups, which are of one queue."""
        amounts = [costs.amounts(group)[name] for group in groups]
        account = self._state.queues.accounts.get(groups[0].queue)
        if not (all(amounts) and account) or account is self.account or self._has_reservation:
            return sum(amounts) if all(amounts) else MAX_AMOUNT
        lacking = {each for group in groups for each in self._scarcity.beside(group) if each in account.nominal}
        over = [each for each in lacking if account.taken.get(each, 0) > account.nominal[each]]
        if len(over) != 1 or over[0][1] != name:
            return sum(amounts)
        return min(sum(amounts), account.taken[over[0]] - account.nominal[over[0]] - 1 + max(amounts))

    def still_applies(self, group: VictimGroup, reason: PreemptionReason) -> bool:
        """Return whether the reason applies with the earlier victims gone."""
        if reason not in CROSS_QUEUE:
            return reason is not PreemptionReason.RESERVATION or not self._could_reclaim(group)
        pair, account = self._diverging(group.queue), self._state.queues.accounts[group.queue]
        if pair is None or not self._borrows(account, self._scarcity.beside(group)):
            return False
        if reason is not PreemptionReason.FAIR_SHARE:
            return True
        if account.queue.groups is None:  # Its next job could reclaim at once, and make way for this very victim again.
            charges = (charge for uid in group.parts if (charge := self._state.queues.charges.get(uid)))
            left = pair[1].share(tuple((each, -amount) for each, amount in _total(charges).items()))
            if left < self._share_after(pair[0]):
                return False
        # Strictly less, or two queues with equal shares would evict each other in turn.
        return self._share_after(pair[0]) < pair[1].share()

    def overshoots(self, group: VictimGroup, reason: PreemptionReason) -> bool:
        """Return whether the group, once evicted, has left its queue a smaller share than the job's."""
        pair = self._diverging(group.queue) if reason is PreemptionReason.FAIR_SHARE else None
        return pair is not None and self._share_after(pair[0]) > pair[1].share()

    def highest_share_first(self, groups: Sequence[VictimGroup]) -> list[VictimGroup]:
        """Order the groups by taking each from the branch with the lowest priority, and then the highest share."""
        accounts, by_queue = self._state.queues.accounts, dict[Account, list[VictimGroup]]()
        for group in reversed(groups):
            by_queue.setdefault(accounts[group.queue], []).append(group)
        if len(by_queue) < 2 or not any(account.queue.fair for account in by_queue):
            return list(groups)
        with Transaction(self._state) as transaction, self.reserved_quota_lifted():
            search = VictimSearch(self._state, transaction, nodes=False)
            ranks = {each: _eviction_rank(each) for account in by_queue for each in account.path()}
            keys = {leaf: _path_rank(leaf, ranks.__getitem__) for leaf in by_queue}
            branches: dict[Account, list[Account]] = {}
            for leaf in by_queue:
                branches.setdefault(_branch(leaf), []).append(leaf)
            while keys:
                account = min(keys, key=keys.__getitem__)
                search.evict(by_queue[account].pop())
                if not by_queue[account]:
                    del keys[account]
                if (now := {each: _eviction_rank(each) for each in account.path()}).items() <= ranks.items():
                    continue
                ranks |= now
                for leaf in filter(keys.__contains__, branches[_branch(account)]):
                    keys[leaf] = _path_rank(leaf, ranks.__getitem__)
            return list(search.groups)

    def _could_reclaim(self, group: VictimGroup) -> bool:
        """Return whether the group is within its queue's guarantee, while the job would borrow."""
        if self.account in self._within_guarantee or self._diverging(group.queue) is None:
            return False
        return not self._state.queues.accounts[group.queue].borrows([fr for fr, _ in self._demand])

    def _could_retaliate(self, group: VictimGroup) -> bool:
        """Return whether the group could get within its guarantee by preempting in its queue, and reclaim in turn."""
        queues = self._state.queues
        account = queues.accounts[group.queue]
        if account.queue.preemption.within is Whom.NOBODY or account.queue.preemption.reclaim is Whom.NOBODY:
            return False
        if (key := (group.queue, group.priority)) not in self._use_from:
            peers_count = account.queue.preemption.within is Whom.LOWER
            members = queues.members.get(group.queue, {}).values()
            self._use_from[key] = _total(each for each in members if each.priority + peers_count > group.priority)
        use = self._use_from[key]
        if account.queue.preemption.within is not Whom.LOWER:
            use = use + _total(charge for uid in group.parts if (charge := queues.charges.get(uid)))
        counted = [fr for fr in use if fr in account.nominal]
        return bool(counted) and all(use[fr] <= account.nominal[fr] for fr in counted)

    def _share_after(self, ours: Account) -> float:
        with Transaction(self._state) as transaction:
            transaction.charge_quota(self._job.queue, self._demand)
            return ours.share()

    def _allows(self, whom: Whom, group: VictimGroup) -> bool:
        if whom is Whom.LOWER_OR_NEWER:
            return self._job.seniority < group.seniority
        return whom is Whom.ANYBODY or (whom is Whom.LOWER and group.priority < self._job.priority)

    def _borrows(self, other: Account, lacking: list[FlavorResource]) -> bool:
        """Return whether the queue borrows, as does each queue between it and the common ancestor."""
        ours = set(self.account.path() if self.account else ())
        return all(each.queue.reclaimable and each.borrows(lacking) for each in other.path() if each not in ours)

    def _borrowers(self) -> list[Account]:
        """Walk down the tree, skipping everything below a queue that does not borrow."""
        assert self.account
        ours, found = set(self.account.path()), [self.account.root]
        for parent in found:
            found += (
                each for each in parent.children if self._has_reservation or each in ours or self._is_borrower(each)
            )
        return found

    def _is_borrower(self, other: Account) -> bool:
        return other.queue.reclaimable and other.borrows(self._scarcity.anywhere)

    def _diverging(self, queue: QueueId) -> tuple[Account, Account] | None:
        """Return the two children of the common ancestor: on the job's side, and on this queue's."""
        if queue not in self._diverging_by_queue:
            own, other, self._diverging_by_queue[queue] = self.account, self._state.queues.accounts.get(queue), None
            if own and other and other.root is own.root:
                pairs = zip(reversed(list(own.path())), reversed(list(other.path())), strict=False)
                self._diverging_by_queue[queue] = next(
                    ((ours, theirs) for ours, theirs in pairs if ours is not theirs), None
                )
        return self._diverging_by_queue[queue]


def _outranks_in_own_queue(state: ClusterState, job: Job, whom: Whom) -> bool:
    lowest = min(state.queues.priorities.get(job.queue, ()), default=math.inf)
    return lowest < job.priority or (lowest == job.priority and whom is not Whom.LOWER)


def _eviction_rank(account: Account) -> _Rank:
    return account.queue.priority, -account.share()


def _path_rank(leaf: Account, rank: Callable[[Account], _Rank]) -> list[_Rank]:
    """Return a queue's key in the eviction order. It starts at the root, so branches are compared where they part."""
    return [rank(each) for each in leaf.path()][::-1]


def _branch(account: Account) -> Account:
    """Return the child of the root that the queue lies under. Its use changes no share outside that."""
    return next(each for each in account.path() if each.parent in (None, account.root))


def _total(charges: Iterable[Charge]) -> Counter[FlavorResource]:
    total = Counter[FlavorResource]()
    for charge in charges:
        total.update(dict(charge.demand))
    return total
