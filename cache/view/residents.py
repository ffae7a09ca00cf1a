"""The pods on each node, and how much of each node would be free if some of them were evicted."""

import itertools
import math

import numpy as np

from cache.model.wake import Topic
from cache.view.changes import Journal
from cache.view.counts import bump, bump_in, drop_from
from cache.view.footprint import Footprint
from cache.view.nodes import Columns, NodeTable

FIXED = math.inf
"""The stratum of pods that last as long as their node."""
_LARGEST = 1 << 48  # These sums are only bounds, so amounts are cut to where they cannot overflow.


class Residents:
    """A stratum is the pods of one priority that are in no queue."""

    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
        self.on_row: dict[int, dict[str, None]] = {}
        self.arrivals: dict[int, int] = {}
        """By row, a number that is higher the later its last pod came."""
        self.sizes: dict[str, dict[int, int]] = {}
        """By resource, how many pods have each amount."""
        self._tickets = itertools.count()
        self.lowest: float = FIXED
        self._counts: dict[float, int] = {}
        self._strata: dict[float, Columns] = {}

    def count(self, uid: str, footprint: Footprint, sign: int) -> None:
        row, stratum = footprint.row, footprint.stratum
        if sign > 0:
            self.on_row.setdefault(row, {})[uid] = None
            self.arrivals[row] = next(self._tickets)
        else:
            drop_from(self.on_row, row, uid)
            if row not in self.on_row:
                del self.arrivals[row]
        for name, amount in footprint.requests if stratum != FIXED else ():
            bump_in(self.sizes, name, amount, sign)
        if stratum is None:
            return
        bump(self._counts, stratum, sign)
        if stratum not in self._counts:
            del self._strata[stratum]
            self.lowest = min(self._counts, default=FIXED)
            return
        columns = self._strata.setdefault(stratum, {})
        for name, amount in footprint.requests:
            if name not in columns or row >= len(columns[name]):
                columns[name] = self._column(columns, name)
            columns[name][row] += sign * min(amount, _LARGEST)
        if stratum < self.lowest:
            self.lowest = stratum
            self._journal.signal(Topic.LOWEST_PRIORITY)

    def free_without(self, names: list[str], below: float, *, queued: bool) -> Columns:
        """At most this much would be free without the strata `below` and, if asked, without all that is queued."""
        nodes, free = self._nodes, {}
        strata = [columns for stratum, columns in self._strata.items() if (stratum < below) != queued]
        for name in names:
            if name in nodes.free:
                total = sum((self._column(columns, name) for columns in strata if name in columns), np.int64(0))
                offered = nodes.offered[name]
                unused = np.maximum(offered - total, 0) if queued else nodes.free[name]
                free[name] = unused if queued else unused + np.minimum(total, offered - unused)
        return free

    def priorities_below(self, priority: float) -> list[float]:
        return sorted(stratum for stratum in self._counts if stratum < priority)

    def _column(self, columns: Columns, name: str) -> "np.typing.NDArray[np.int64]":
        column = columns.get(name, np.zeros(0, np.int64))
        return column if len(column) == self._nodes.size else np.pad(column, (0, self._nodes.size - len(column)))
