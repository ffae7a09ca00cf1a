"""Quota arithmetic, the same for every dialect. Every amount of a queue includes those of the queues below it."""

import math
from collections.abc import Iterator, Mapping

from cache.model.queue import JOBS, Demand, Extent, FlavorResource, Problem, Queue, Stop
from cache.model.resources import PODS
from cache.state.counts import bump

UNLIMITED = 1 << 100
Stocks = dict[FlavorResource, int]


class Account:
    """A queue in its place in the tree."""

    __slots__ = (
        *("queue", "parent", "children", "root", "problem", "stop", "own", "held", "pooled"),
        *("nominal", "kept", "ceiling", "sized_by_nodes", "_kept_below", "_stated_ceiling", "_lendable", "_offered"),
    )

    def __init__(self, queue: Queue, own: Stocks, offered: Mapping[str, int]) -> None:
        self.queue, self.problem, self.stop = queue, queue.problem, queue.stop
        self.parent: Account | None = None
        self.children: list[Account] = []
        self.root = self
        self.own = own
        """What work in this very queue uses."""
        self.held: Stocks = {}
        """Its use and holds, and for each child what that holds or keeps, whichever is more."""
        self.pooled: frozenset[FlavorResource] | None = None
        """The only stocks in which it counts in its parent, and is bound by it. None for all."""
        self.nominal: Stocks = {}
        """Its entitlement. A stock that nothing in its subtree is entitled to is absent."""
        self.kept: Stocks = {}
        """What no other queue may borrow."""
        self.ceiling: Stocks = {}
        self.sized_by_nodes: set[FlavorResource] = set()
        """Stocks whose ceiling is what the nodes offer."""
        self._kept_below: Stocks = {}
        self._stated_ceiling: Stocks = {}
        self._lendable: dict[str, int] = {}
        self._offered = offered

    def path(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account.parent

    def subtree(self) -> list["Account"]:
        """Parents before their children."""
        found = [self]
        for account in found:
            found += account.children
        return found

    def inherit(self) -> None:
        if parent := self.parent:
            self.root = parent.root
            self.stop = parent.stop if self.stop is Stop.NONE else self.stop
            if parent.problem and not self.problem:
                inherited = parent.problem.reason == "ParentNotReady"
                text = parent.problem.message if inherited else f"{parent.queue.id} above it: {parent.problem.message}"
                self.problem = Problem("ParentNotReady", text)
            if parent.queue.extent is Extent.ENTITLEMENTS and self.queue.groups is None:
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

    def sum_up(self) -> None:
        """Works out the limits, after those of the children."""
        self._sum_children()
        self.kept, self.held = dict(self._kept_below), dict(self._kept_below)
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
        self.ceiling = dict(self._stated_ceiling)
        if not self.parent and self.queue.extent is Extent.ENTITLEMENTS:
            for flavor_resource in {
                (quota.flavor, quota.resource) for each in self.subtree() for quota in each.queue.quotas
            }:
                self.ceiling[flavor_resource] = min(
                    self.ceiling.get(flavor_resource, UNLIMITED), self.nominal.get(flavor_resource, 0)
                )

    def follow_nodes(self) -> None:
        self._lendable = {}
        if not self.parent and self.queue.extent is Extent.CLUSTER:
            self.sized_by_nodes = set()
            for flavor_resource in self._kept_below:
                stated, offered = (
                    self._stated_ceiling.get(flavor_resource, UNLIMITED),
                    self._offered.get(flavor_resource[1], 0),
                )
                self.ceiling[flavor_resource] = min(stated, offered)
                if offered < stated:
                    self.sized_by_nodes.add(flavor_resource)

    def shift(self, demand: Demand, sign: int) -> None:
        for flavor_resource, amount in demand:
            account: Account | None = self
            change = sign * amount
            while account and change:
                before = account.held.get(flavor_resource, 0)
                bump(account.held, flavor_resource, change)
                if kept := account.kept.get(flavor_resource):
                    change = max(before + change, kept) - max(before, kept)
                account = account.parent if account.pooled is None or flavor_resource in account.pooled else None

    def available(self, flavor_resource: FlavorResource) -> int:
        return self.bottleneck(flavor_resource)[0]

    def potential(self, flavor_resource: FlavorResource) -> int:
        """What would be available if nothing ran."""
        return self.bottleneck(flavor_resource, idle=True)[0]

    def bottleneck(self, flavor_resource: FlavorResource, *, idle: bool = False) -> tuple[int, "Account"]:
        """How much more can be charged, and the queue whose ceiling says so."""
        least, limiting, reserve = UNLIMITED, self, 0
        account: Account | None = self
        while account:
            held = (account._kept_below if idle else account.held).get(flavor_resource, 0)
            if (
                flavor_resource in account.ceiling
                and (room := reserve + max(0, account.ceiling[flavor_resource] - held)) < least
            ):
                least, limiting = room, account
            reserve += max(0, account.kept.get(flavor_resource, 0) - held)
            account = account.parent if account.pooled is None or flavor_resource in account.pooled else None
        return least, limiting

    def covering(self, flavor_resource: FlavorResource, amount: int) -> "Account | None":
        """The lowest queue of its path that would still be within its entitlement."""
        for account in self.path():
            held = account.held.get(flavor_resource, 0)
            if held + amount <= account.nominal.get(flavor_resource, 0):
                return account
            amount -= max(0, account.kept.get(flavor_resource, 0) - held)
        return None

    def borrow_height(self, flavor_resource: FlavorResource, amount: int) -> int:
        """How far up the tree it must go for this much more. 0 is no borrowing."""
        covering = self.covering(flavor_resource, amount) or self.root
        return next(height for height, account in enumerate(self.path()) if account is covering)

    def entitled_to(self, demand: Demand) -> bool:
        """Whether this much more stays within its entitlement. Stocks for which it has none are not its concern."""
        counted = [(flavor_resource, amount) for flavor_resource, amount in demand if flavor_resource in self.nominal]
        return bool(counted) and all(
            self.held.get(flavor_resource, 0) + more <= self.nominal[flavor_resource]
            for flavor_resource, more in counted
        )

    def borrows(self, flavor_resources: Iterator[FlavorResource] | list[FlavorResource]) -> bool:
        """Whether it holds more than its entitlement of one of these, or is entitled to none of them."""
        counted = [flavor_resource for flavor_resource in flavor_resources if flavor_resource in self.nominal]
        return not counted or any(
            self.held.get(flavor_resource, 0) > self.nominal[flavor_resource] for flavor_resource in counted
        )

    def share(self, more: Demand = ()) -> float:
        """The largest part of any resource of its parent that it borrows, over its weight."""
        if self.parent is None:
            return 0.0
        held = dict(self.held)
        for flavor_resource, amount in more:
            bump(held, flavor_resource, amount)
        borrowed: dict[str, int] = {}
        for flavor_resource, amount in held.items():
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
            if self.root.queue.extent is Extent.ENTITLEMENTS:
                total = sum(
                    self.potential(flavor_resource)
                    for flavor_resource in self.root.nominal
                    if flavor_resource[1] == resource
                )
            else:
                total = self.potential(("", resource))
            self._lendable[resource] = total if total < UNLIMITED else self._offered.get(resource, 0)
        return self._lendable[resource]

    def used(self) -> Stocks:
        total: Stocks = {}
        for account in self.subtree():
            for flavor_resource, amount in account.own.items():
                bump(total, flavor_resource, amount)
        total.pop(JOBS, None)
        return total
