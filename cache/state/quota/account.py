"""Quota arithmetic, the same for every dialect. Every amount of a queue includes those of the queues below it."""

import math
from collections.abc import Iterator, Mapping

from cache.model.queue import JOBS, Demand, Extent, Problem, Queue, Stock, Stop
from cache.model.resources import PODS
from cache.state.counts import bump

UNLIMITED = 1 << 100
Stocks = dict[Stock, int]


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
        self.pooled: frozenset[Stock] | None = None
        """The only stocks in which it counts in its parent, and is bound by it. None for all."""
        self.nominal: Stocks = {}
        """Its entitlement. A stock that nothing in its subtree is entitled to is absent."""
        self.kept: Stocks = {}
        """What no other queue may borrow."""
        self.ceiling: Stocks = {}
        self.sized_by_nodes: set[Stock] = set()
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
            for stock, amount in child.nominal.items():
                if child.pooled is None or stock in child.pooled:
                    self.nominal[stock] = self.nominal.get(stock, 0) + amount
            for stock, amount in child.kept.items():
                bump(self._kept_below, stock, amount)

    def sum_up(self) -> None:
        """Works out the limits, after those of the children."""
        self._sum_children()
        self.kept, self.held = dict(self._kept_below), dict(self._kept_below)
        for quota in self.queue.quotas:
            stock = quota.flavor, quota.resource
            nominal = max(self.nominal.get(stock, 0) + (quota.pool or 0), quota.nominal or 0, quota.guarantee)
            if nominal or quota.pool is not None or quota.nominal is not None:
                self.nominal[stock] = nominal
            unlent = 0 if quota.lending_limit is None else nominal - quota.lending_limit
            if kept := max(self.kept.get(stock, 0), quota.guarantee, unlent):
                self.kept[stock] = kept
            limits = (quota.ceiling, None if quota.borrowing_limit is None else nominal + quota.borrowing_limit)
            if stated := [limit for limit in limits if limit is not None]:
                self._stated_ceiling[stock] = min(stated)
        if self.queue.most_jobs is not None:
            self._stated_ceiling[JOBS] = self.queue.most_jobs
        self.ceiling = dict(self._stated_ceiling)
        if not self.parent and self.queue.extent is Extent.ENTITLEMENTS:
            for stock in {(quota.flavor, quota.resource) for each in self.subtree() for quota in each.queue.quotas}:
                self.ceiling[stock] = min(self.ceiling.get(stock, UNLIMITED), self.nominal.get(stock, 0))

    def follow_nodes(self) -> None:
        self._lendable = {}
        if not self.parent and self.queue.extent is Extent.CLUSTER:
            self.sized_by_nodes = set()
            for stock in self._kept_below:
                stated, offered = self._stated_ceiling.get(stock, UNLIMITED), self._offered.get(stock[1], 0)
                self.ceiling[stock] = min(stated, offered)
                if offered < stated:
                    self.sized_by_nodes.add(stock)

    def shift(self, demand: Demand, sign: int) -> None:
        for stock, amount in demand:
            account: Account | None = self
            change = sign * amount
            while account and change:
                before = account.held.get(stock, 0)
                bump(account.held, stock, change)
                if kept := account.kept.get(stock):
                    change = max(before + change, kept) - max(before, kept)
                account = account.parent if account.pooled is None or stock in account.pooled else None

    def available(self, stock: Stock) -> int:
        return self.bottleneck(stock)[0]

    def potential(self, stock: Stock) -> int:
        """What would be available if nothing ran."""
        return self.bottleneck(stock, idle=True)[0]

    def bottleneck(self, stock: Stock, *, idle: bool = False) -> tuple[int, "Account"]:
        """How much more can be charged, and the queue whose ceiling says so."""
        least, limiting, reserve = UNLIMITED, self, 0
        account: Account | None = self
        while account:
            held = (account._kept_below if idle else account.held).get(stock, 0)
            if stock in account.ceiling and (room := reserve + max(0, account.ceiling[stock] - held)) < least:
                least, limiting = room, account
            reserve += max(0, account.kept.get(stock, 0) - held)
            account = account.parent if account.pooled is None or stock in account.pooled else None
        return least, limiting

    def covering(self, stock: Stock, amount: int) -> "Account | None":
        """The lowest queue of its path that would still be within its entitlement."""
        for account in self.path():
            held = account.held.get(stock, 0)
            if held + amount <= account.nominal.get(stock, 0):
                return account
            amount -= max(0, account.kept.get(stock, 0) - held)
        return None

    def borrow_height(self, stock: Stock, amount: int) -> int:
        """How far up the tree it must go for this much more. 0 is no borrowing."""
        covering = self.covering(stock, amount) or self.root
        return next(height for height, account in enumerate(self.path()) if account is covering)

    def entitled_to(self, demand: Demand) -> bool:
        """Whether this much more stays within its entitlement. Stocks for which it has none are not its concern."""
        counted = [(stock, amount) for stock, amount in demand if stock in self.nominal]
        return bool(counted) and all(self.held.get(stock, 0) + more <= self.nominal[stock] for stock, more in counted)

    def borrows(self, stocks: "Iterator[Stock] | list[Stock]") -> bool:
        """Whether it holds more than its entitlement of one of these, or is entitled to none of them."""
        counted = [stock for stock in stocks if stock in self.nominal]
        return not counted or any(self.held.get(stock, 0) > self.nominal[stock] for stock in counted)

    def share(self, more: Demand = ()) -> float:
        """The largest part of any resource of its parent that it borrows, over its weight."""
        if self.parent is None:
            return 0.0
        held = dict(self.held)
        for stock, amount in more:
            bump(held, stock, amount)
        borrowed: dict[str, int] = {}
        for stock, amount in held.items():
            counts = stock in self.nominal if self.nominal else stock[1] != PODS and stock != JOBS
            if counts and (over := amount - self.nominal.get(stock, 0)) > 0:
                bump(borrowed, stock[1], over)
        parts = [over / lendable for name, over in borrowed.items() if (lendable := self.parent.lendable(name))]
        if not parts:
            return 0.0
        # Rounded, so that shares which are equal as fractions compare as equal.
        return round(max(parts) / self.queue.weight, 12) if self.queue.weight else math.inf

    def lendable(self, resource: str) -> int:
        if resource not in self._lendable:
            if self.root.queue.extent is Extent.ENTITLEMENTS:
                total = sum(self.potential(stock) for stock in self.root.nominal if stock[1] == resource)
            else:
                total = self.potential(("", resource))
            self._lendable[resource] = total if total < UNLIMITED else self._offered.get(resource, 0)
        return self._lendable[resource]

    def used(self) -> Stocks:
        total: Stocks = {}
        for account in self.subtree():
            for stock, amount in account.own.items():
                bump(total, stock, amount)
        total.pop(JOBS, None)
        return total
