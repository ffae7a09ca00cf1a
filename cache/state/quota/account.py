"""Quota arithmetic, the same for every dialect. Every amount of a queue includes those of the queues below it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter

from cache.model.queue import (
    JOBS,
    LIMIT_MARK,
    NO_FLAVOR,
    NON_PREEMPTIBLE,
    Demand,
    Extent,
    FlavorResource,
    Limit,
    Problem,
    Queue,
    QueueId,
    Stop,
    limit_of,
)
from cache.model.queue_policy import NO_POLICY
from cache.model.resources import CPU, MEMORY, PODS, is_accelerator
from cache.state.counts import bump

UNLIMITED = 1 << 100
FlavorAmounts = dict[FlavorResource, int]


class Account:
    """A queue in its place in the tree."""

    __slots__ = (
        *("queue", "parent", "children", "root", "problem", "stop", "own", "taken", "pooled"),
        *("nominal", "kept", "ceiling", "sized_by_nodes", "_kept_below", "_stated_ceiling", "_lendable", "_offered"),
        *("policy", "limited", "beside", "_stated_nominal", "_accounts"),
    )

    def __init__(
        self, queue: Queue, own: FlavorAmounts, offered: Mapping[str, int], accounts: Mapping[QueueId, "Account"]
    ) -> None:
        self.queue, self.problem, self.stop = queue, queue.problem, queue.stop
        self.policy = queue.policy.under(NO_POLICY)
        """With what it inherits."""
        self.parent: Account | None = None
        self.children: list[Account] = []
        self.root = self
        self.own = own
        """What work in this very queue uses."""
        self.taken: FlavorAmounts = {}
        """Its use and reservations, and for each child what that takes or keeps, whichever is more."""
        self.pooled: frozenset[FlavorResource] | None = None
        """The only flavor resources in which it counts in its parent, and is bound by it. None for all."""
        self.nominal: FlavorAmounts = {}
        """Its guarantee. A flavor resource that nothing in its subtree is guaranteed is absent."""
        self.kept: FlavorAmounts = {}
        """What no other queue may borrow."""
        self.ceiling: FlavorAmounts = {}
        self.sized_by_nodes: set[FlavorResource] = set()
        """The flavor resources whose ceiling is what the nodes offer."""
        self.limited: FlavorAmounts = {}
        """What work in its subtree takes of each limit that its own tree sets."""
        self.beside: FlavorAmounts = {}
        """What work from its namespaces uses in other trees. That counts against its stated ceilings alone."""
        self._accounts = accounts
        self._stated_nominal: FlavorAmounts = {}
        self._kept_below: FlavorAmounts = {}
        self._stated_ceiling: FlavorAmounts = {}
        self._lendable: dict[str, int] = {}
        self._offered = offered

    def path(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account.parent

    def subtree(self) -> list["Account"]:
        """Return this account and all below it, parents before their children."""
        found = [self]
        for account in found:
            found += account.children
        return found

    def inherit(self) -> None:
        if parent := self.parent:
            self.root, self.policy = parent.root, self.policy.under(parent.policy)
            self.stop = parent.stop if self.stop is Stop.NONE else self.stop
            if parent.problem and not self.problem:
                inherited = parent.problem.reason == "ParentNotReady"
                text = parent.problem.message if inherited else f"{parent.queue.id} above it: {parent.problem.message}"
                self.problem = Problem("ParentNotReady", text)
            if parent.queue.extent is Extent.GUARANTEES and self.queue.groups is None:
                # Tenants write these quotas, so what one names or gets wrong must not bind another.
                named = ((quota.flavor, quota.resource) for quota in self.queue.quotas)
                self.pooled = frozenset(() if self.problem else named)

    def _sum_children(self) -> None:
        for child in self.children:
            # An invalid guarantee must not starve the neighbours. Kueue's inactive queues keep their limits.
            if child.problem and child.queue.groups is None:
                child.kept = {}
            for flavor_resource, amount in child.nominal.items():
                if child.pooled is None or flavor_resource in child.pooled:
                    self.nominal[flavor_resource] = self.nominal.get(flavor_resource, 0) + amount
            for flavor_resource, amount in child.kept.items():
                bump(self._kept_below, flavor_resource, amount)
        # A guarantee that names other resources gives none of the accelerators that a sibling is guaranteed.
        for child in (each for each in self.children if each.nominal and each.queue.groups is None):
            for flavor_resource in self.nominal.keys() - child.nominal.keys():
                if is_accelerator(flavor_resource[1]) and (child.pooled is None or flavor_resource in child.pooled):
                    child.nominal[flavor_resource] = 0

    def sum_up(self) -> None:
        """Work out the limits, after those of the children."""
        self._sum_children()
        self.kept, self.taken = dict(self._kept_below), dict(self._kept_below)
        for quota in self.queue.quotas:
            flavor_resource = quota.flavor, quota.resource
            nominal = max(self.nominal.get(flavor_resource, 0) + (quota.pool or 0), quota.nominal or 0, quota.guarantee)
            if nominal or quota.pool is not None or quota.nominal is not None:
                self.nominal[flavor_resource] = nominal
            unlent = 0 if quota.lending_limit is None else nominal - quota.lending_limit
            if kept := max(self.kept.get(flavor_resource, 0), quota.guarantee, unlent):
                self.kept[flavor_resource] = kept
            limits = (quota.ceiling, None if quota.borrowing_limit is None else nominal + quota.borrowing_limit)
            if stated := [limit for limit in limits if limit is not None]:
                self._stated_ceiling[flavor_resource] = min(stated)
        if self.queue.most_jobs is not None:
            self._stated_ceiling[JOBS] = self.queue.most_jobs
        self.ceiling, self._stated_nominal = dict(self._stated_ceiling), self.nominal
        if not self.parent and self.queue.extent is Extent.GUARANTEES:
            named = {(quota.flavor, quota.resource) for each in self.subtree() for quota in each.queue.quotas}
            for each in named:
                self.ceiling[each] = min(self.ceiling.get(each, UNLIMITED), self.nominal.get(each, 0))

    def follow_nodes(self) -> None:
        """Update what depends on the nodes' capacity. Call it for parents before their children."""
        self._lendable = {}
        if sharing := [child for child in self.children if child.queue.by_weight]:
            self._divide_among(sharing)
        if not self.parent and self.queue.extent is Extent.CLUSTER:
            self.sized_by_nodes = set()
            for flavor_resource in self._kept_below:
                stated = self._stated_ceiling.get(flavor_resource, UNLIMITED)
                offered = self._offered.get(flavor_resource[1], 0)
                self.ceiling[flavor_resource] = min(stated, offered)
                if offered < stated:
                    self.sized_by_nodes.add(flavor_resource)

    def _divide_among(self, children: list["Account"]) -> None:
        """Give each child its weight's part of this queue's guarantee, which for a root is the cluster."""
        offered = {(NO_FLAVOR, name): n for name, n in self._offered.items() if name in (CPU, MEMORY) or "/" in name}
        whole, weights = self.nominal if self.parent else offered, sum(child.queue.weight for child in children)
        for child in children:
            child.nominal = dict(child._stated_nominal)
            for each, amount in whole.items():
                part = int(min(amount, self._stated_ceiling.get(each, amount)) * child.queue.weight // weights)
                child.nominal[each] = max(child.nominal.get(each, 0), min(part, child._stated_ceiling.get(each, part)))

    def shift(self, demand: Demand, sign: int) -> None:
        """Add a demand to this queue and those above it, or with `sign` -1 take it off."""
        for flavor_resource, amount in demand:
            account: Account | None = self
            change = sign * amount
            if flavor_resource[0] >= LIMIT_MARK:
                self._shift_limit(flavor_resource, change)
                continue
            while account and change:
                before = account.taken.get(flavor_resource, 0)
                bump(account.taken, flavor_resource, change)
                if kept := account.kept.get(flavor_resource):
                    change = max(before + change, kept) - max(before, kept)
                account = account.parent if account.pooled is None or flavor_resource in account.pooled else None

    def _shift_limit(self, flavor_resource: FlavorResource, change: int) -> None:
        limit, plain = limit_of(flavor_resource)
        for account in self._accounts.get(limit, self).path():
            if limit in self._accounts:
                bump(account.beside, plain, change)
            else:
                bump(account.limited, flavor_resource, change)

    def available(self, flavor_resource: FlavorResource) -> int:
        return self.bottleneck(flavor_resource)[0]

    def potential(self, flavor_resource: FlavorResource) -> int:
        """Return what would be available if nothing ran."""
        return self.bottleneck(flavor_resource, idle=True)[0]

    def most_usable(self, flavor_resource: FlavorResource) -> int:
        """Return the most that its whole subtree can use, which includes what the queues below it never lend."""
        return self.potential(flavor_resource) + self._kept_below.get(flavor_resource, 0)

    def bottleneck(self, flavor_resource: FlavorResource, *, idle: bool = False) -> tuple[int, "Account"]:
        """Return how much more can be charged, and the queue whose ceiling says so."""
        if flavor_resource[0] >= LIMIT_MARK:
            return self._room_under_limit(flavor_resource, idle=idle)
        least, limiting, reserve = UNLIMITED, self, 0
        account: Account | None = self
        while account:
            taken = (account._kept_below if idle else account.taken).get(flavor_resource, 0)
            ceiling = account.ceiling.get(flavor_resource)
            if ceiling is not None and (room := reserve + max(0, ceiling - taken)) < least:
                least, limiting = room, account
            if account.beside and not idle and (room := reserve + account._room_beside(flavor_resource)) < least:
                least, limiting = room, account
            reserve += max(0, account.kept.get(flavor_resource, 0) - taken)
            account = account.parent if account.pooled is None or flavor_resource in account.pooled else None
        return least, limiting

    def overdrawn(self, flavor_resource: FlavorResource) -> int:
        """Return by how much the use exceeds the ceiling of this queue, which `bottleneck` has named."""
        limit, plain = limit_of(flavor_resource)
        if limit and limit not in self._accounts:
            return max(0, self.limited.get(flavor_resource, 0) - (self._most_under(limit, plain) or 0))
        return max(0, self.taken.get(plain, 0) + self.beside.get(plain, 0) - self.ceiling[plain])

    def _room_beside(self, flavor_resource: FlavorResource) -> int:
        if flavor_resource not in self._stated_ceiling:
            return UNLIMITED
        used = self.taken.get(flavor_resource, 0) + self.beside.get(flavor_resource, 0)
        return max(0, self._stated_ceiling[flavor_resource] - used)

    def _room_under_limit(self, flavor_resource: FlavorResource, *, idle: bool) -> tuple[int, "Account"]:
        (limit, plain), rooms = limit_of(flavor_resource), [(UNLIMITED, self)]
        for account in self._accounts.get(limit, self).path():
            if limit in self._accounts:
                room = account._stated_ceiling.get(plain, UNLIMITED) if idle else account._room_beside(plain)
                rooms.append((room, account))
            elif (most := account._most_under(limit, plain)) is not None:
                rooms.append((max(0, most - (0 if idle else account.limited.get(flavor_resource, 0))), account))
        return min(rooms, key=itemgetter(0))

    def _most_under(self, limit: Limit, flavor_resource: FlavorResource) -> int | None:
        """Return this queue's ceiling for the work under a limit, if it has one.

        Non-preemptible work stays within the guarantee, or it could keep another queue's for good. Where the guarantee
        names only other resources, as one for GPUs alone does, the work may have the CPU and memory that go with it."""
        if limit != NON_PREEMPTIBLE:
            return dict(self.queue.policy.per_user).get(flavor_resource[1])
        if self.parent is None:
            return None
        if flavor_resource in self.nominal:
            return self.nominal[flavor_resource]
        is_others = not self.nominal and any(each.nominal.get(flavor_resource) for each in self.parent.children)
        return 0 if is_others else None

    def guarantees(self, wanted: Demand) -> bool:
        """Return whether this much more stays within the queue's guarantee, counting running work alone."""
        counted = [each for each in wanted if each[0] in self.nominal]
        return bool(counted) and all(self.own.get(each, 0) + more <= self.nominal[each] for each, more in counted)

    def covering(self, flavor_resource: FlavorResource, amount: int) -> "Account | None":
        """Return the lowest queue of its path that would still be within its guarantee."""
        for account in self.path():
            taken = account.taken.get(flavor_resource, 0)
            if taken + amount <= account.nominal.get(flavor_resource, 0):
                return account
            amount -= max(0, account.kept.get(flavor_resource, 0) - taken)
        return None

    def borrow_height(self, flavor_resource: FlavorResource, amount: int) -> int:
        """Return how far up the tree it must go for this much more. 0 is no borrowing."""
        covering = self.covering(flavor_resource, amount) or self.root
        return next(height for height, account in enumerate(self.path()) if account is covering)

    def within_guarantee(self, demand: Demand) -> bool:
        """Return whether this much more stays within the queue's guarantee, counting reservations too.

        Only the resources for which it has a guarantee count."""
        counted = [each for each in demand if each[0] in self.nominal]
        return bool(counted) and all(self.taken.get(each, 0) + more <= self.nominal[each] for each, more in counted)

    def borrows(self, flavor_resources: Iterator[FlavorResource] | list[FlavorResource]) -> bool:
        """Return whether the queue takes more than its guarantee of one of these, or is guaranteed none of them."""
        counted = [each for each in flavor_resources if each in self.nominal]
        return not counted or any(self.taken.get(each, 0) > self.nominal[each] for each in counted)

    def share(self, more: Demand = ()) -> float:
        """Return the largest part of any resource of its parent that it borrows, over its weight."""
        if self.parent is None:
            return 0.0
        taken = dict(self.taken)
        for flavor_resource, amount in (each for each in more if each[0][0] < LIMIT_MARK):
            bump(taken, flavor_resource, amount)
        borrowed: dict[str, int] = {}
        for flavor_resource, amount in taken.items():
            counts = (
                flavor_resource in self.nominal
                if self.nominal
                else flavor_resource[1] != PODS and flavor_resource != JOBS
            )
            if counts and (over := amount - self.nominal.get(flavor_resource, 0)) > 0:
                bump(borrowed, flavor_resource[1], over)
        parts = [over / lendable for name, over in borrowed.items() if (lendable := self.parent.lendable(name))]
        if not parts:
            return 0.0
        # Rounded, so that shares which are equal as fractions compare as equal.
        return round(max(parts) / self.queue.weight, 12) if self.queue.weight else math.inf

    def lendable(self, resource: str) -> int:
        if resource not in self._lendable:
            if self.root.queue.extent is Extent.GUARANTEES:
                total = sum(self.potential(each) for each in self.root.nominal if each[1] == resource)
            else:
                total = self.potential((NO_FLAVOR, resource))
            self._lendable[resource] = total if total < UNLIMITED else self._offered.get(resource, 0)
        return self._lendable[resource]

    def largest_part(self, amounts: Iterable[tuple[str, float]]) -> float:
        """Return the largest part that these amounts are of what the queue can use of a resource."""
        parts = (amount / whole for name, amount in amounts if name != PODS and (whole := self.lendable(name)))
        return max(parts, default=0)

    def used(self) -> FlavorAmounts:
        total = dict(self.beside)
        for account in self.subtree():
            for flavor_resource, amount in account.own.items():
                bump(total, flavor_resource, amount)
        total.pop(JOBS, None)
        return total
