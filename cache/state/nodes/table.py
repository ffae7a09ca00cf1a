"""The node table: what each node offers and has free, as one array per resource."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import Mask, Topic
from cache.model.node import Node
from cache.model.resources import MAX_AMOUNT, Resources
from cache.state.counts import bump
from cache.state.journal import Journal
from cache.state.nodes.row_log import RowLog
from cache.state.nodes.traits import Traits

Amounts = NDArray[np.int64]
Columns = dict[str, Amounts]
"""By resource, an amount for each node."""

_MOST_PODS = 1 << 20  # on one node, so that sums over nodes cannot overflow
_GROWTH = 1.25
_LEAST = -(1 << 62)


class NodeTable:
    """A name has a row while its node exists or has pods, since pods may be seen before and after their node."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.free: Columns = {}
        self.offered: Columns = {}
        self.offered_in_total: dict[str, int] = {}
        self.capacity_version = 0
        self.inverse_size: dict[str, NDArray[np.float64]] = {}
        """1 / allocatable, or 0. Only scores use it."""
        self.traits = Traits()
        self.charged = RowLog()
        self.followers: tuple[Callable[[int], None], ...] = ()
        """Each is given the row of a node that has come, changed or gone."""
        self._left: Columns = {}
        """Like `free`, but below 0 where a node is overdrawn, and whatever is lifted."""
        self._lifted: Columns = {}
        self._lifts = 0
        self._spare_rows: list[int] = []
        self._totals: dict[str, int] = {}
        self._offering: dict[str, int] = {}
        """How many nodes offer each resource."""
        # The exact figures are Python integers, which no sum of requests can overflow.
        self._offered: list[dict[str, int]] = []
        self._used: list[dict[str, int]] = []

    @property
    def size(self) -> int:
        """The length of every array and mask."""
        return len(self.names)

    def get(self, name: str) -> Node | None:
        row = self.rows.get(name)
        return None if row is None else self.traits.nodes[row]

    def put(self, node: Node) -> None:
        row = self.row(node.name)
        old = self.traits.nodes[row]
        if node == old:
            return
        self.charged.restart()
        self._offer(row, dict(node.allocatable))
        if self.traits.put(row, node):
            self._journal.signal(Topic.NODES)
        self._journal.room(row)
        for follow in self.followers:
            follow(row)

    def remove(self, name: str) -> None:
        if self.get(name):
            row = self.rows[name]
            self.charged.restart()
            self._offer(row, {})
            self.traits.put(row, None)
            self._journal.signal(Topic.NODES)
            for follow in self.followers:
                follow(row)
            self._retire_if_unused(row)

    def withdraw(self, name: str, had_row: bool) -> None:
        """Remove a node that a transaction has added, and its row too unless pods or reservations had one."""
        self.remove(name)
        if not had_row and name in self.rows:
            self._retire(self.rows[name])

    def row(self, name: str) -> int:
        row = self.rows.get(name)
        if row is None:
            if not self._spare_rows:
                self._grow()
            row = self.rows[name] = self._spare_rows.pop()
            self.names[row] = name
        return row

    def charge(self, row: int, requests: Resources, sign: int) -> None:
        self._totals.clear()
        self.charged.note(row)
        offered, used = self._offered[row], self._used[row]
        for name, amount in requests:
            total = used[name] = used.get(name, 0) + sign * amount
            if not total:
                del used[name]
            if name in self.free:
                left = offered.get(name, 0) - total
                self._left[name][row] = left if left > _LEAST else _LEAST
                if name in self._lifted:
                    left += self._lifted[name].item(row)
                self.free[name][row] = left if left > 0 else 0
        if sign < 0:
            self._journal.room(row)
            self._retire_if_unused(row)

    def lift(self, rows: NDArray[np.intp], amounts: Columns, sign: int) -> None:
        """Count charged amounts on many nodes as free, or with `sign` -1 stop doing so. Only a transaction may."""
        self._totals.clear()
        self.charged.restart()
        for name in amounts.keys() & self.free.keys():
            if name not in self._lifted:
                self._lifted[name] = np.zeros(self.size, np.int64)
            self._lifted[name][rows] = lifted = self._lifted[name][rows] + sign * amounts[name]
            self.free[name][rows] = np.maximum(self._left[name][rows] + lifted, 0)
        self._lifts += sign
        if not self._lifts:
            self._lifted = {}

    def fitting(self, requests: Resources, among: Mask) -> Mask:
        """Return the nodes that can take one such pod."""
        fits = among.copy()
        for name, amount in requests:
            fits &= self.free[name] >= amount if name in self.free else False
        return fits

    def slots(self, requests: Resources, among: Mask, free: Columns | None = None) -> Amounts:
        """Return how many such pods each node can take, now or if `free` were free."""
        free = self.free if free is None else free
        slots = among * np.int64(_MOST_PODS)
        for name, amount in requests:
            np.minimum(slots, free[name] // amount if name in free else 0, out=slots)
        return slots

    def slots_on(self, row: int, requests: Resources) -> int:
        if self._lifted:
            return max(0, min((self.spare(row, name) // amount for name, amount in requests), default=MAX_AMOUNT))
        offered, used, least = self._offered[row], self._used[row], MAX_AMOUNT
        for name, amount in requests:
            if (slots := (offered.get(name, 0) - used.get(name, 0)) // amount) < least:
                least = slots
        return least if least > 0 else 0

    def spare(self, row: int, resource: str) -> int:
        """Return what the node has left. That is below 0 while room is reserved that others still use."""
        lifted: int = self._lifted[resource].item(row) if resource in self._lifted else 0
        return self._offered[row].get(resource, 0) - self._used[row].get(resource, 0) + lifted

    def overdrawn(self, row: int, requests: Resources) -> bool:
        return any(self.spare(row, name) < 0 for name, _ in requests)

    def free_in_total(self, resource: str) -> int:
        if resource in self.free and resource not in self._totals:
            self._totals[resource] = sum(self.free[resource].tolist())
        return self._totals.get(resource, 0)

    def mask_of(self, names: Iterable[str]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[[self.rows[name] for name in names if name in self.rows]] = True
        return mask

    def _offer(self, row: int, offered: dict[str, int]) -> None:
        if offered == self._offered[row]:
            return
        self._totals.clear()
        self.capacity_version += 1
        self._journal.signal(Topic.CAPACITY)
        before, used = self._offered[row], self._used[row]
        for name in before.keys() | offered.keys():
            if name not in self.free:
                self.free[name], self.offered[name] = np.zeros(self.size, np.int64), np.zeros(self.size, np.int64)
                self.inverse_size[name] = np.zeros(self.size)
                self._left[name] = np.array([max(-each.get(name, 0), _LEAST) for each in self._used], np.int64)
            self.offered[name][row] = amount = offered.get(name, 0)
            bump(self.offered_in_total, name, amount - before.get(name, 0))
            self._left[name][row] = left = max(amount - used.get(name, 0), _LEAST)
            self.free[name][row] = max(0, left + (self._lifted[name].item(row) if name in self._lifted else 0))
            self.inverse_size[name][row] = 1 / amount if amount else 0
            bump(self._offering, name, (name in offered) - (name in before))
            if name not in self._offering:
                del self.free[name], self.offered[name], self.inverse_size[name], self._left[name]
        self._offered[row] = offered

    def _retire_if_unused(self, row: int) -> None:
        if self.traits.nodes[row] is None and not (self._used[row] or self._journal.muted):
            self._retire(row)

    def _retire(self, row: int) -> None:
        del self.rows[self.names[row]]
        self.names[row] = ""
        self._spare_rows.append(row)

    def _grow(self) -> None:
        old = self.size
        more = max(16, int(old * _GROWTH) - old)
        self._spare_rows = list(reversed(range(old, old + more)))
        self.names += [""] * more
        self._offered += [{} for _ in range(more)]
        self._used += [{} for _ in range(more)]
        self.free, self.offered, self._left, self._lifted = (
            {name: np.pad(column, (0, more)) for name, column in columns.items()}
            for columns in (self.free, self.offered, self._left, self._lifted)
        )
        self.inverse_size = {name: np.pad(column, (0, more)) for name, column in self.inverse_size.items()}
        self.traits.grow(more)
        self.charged.restart()
