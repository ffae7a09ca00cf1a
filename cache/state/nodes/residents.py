"""The pods on each node, and how much of each node would be free if some of them were evicted."""

import itertools
import math

import numpy as np

from cache.model.hints import Topic
from cache.model.resources import Resources
from cache.state.counts import bump, bump_in, drop_from
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import Amounts, Columns, NodeTable

FIXED = math.inf
"""The stratum of pods that last as long as their node."""
_LARGEST = 1 << 48  # These sums are only bounds, so amounts are cut to where they cannot overflow.
_MOST_UNSUMMED = 1024


class Residents:
    """A stratum is the pods of one priority that are in no queue."""

    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
        self.on_row: dict[int, dict[str, None]] = {}
        self.arrivals: dict[int, int] = {}
        """By row, a number that is higher the later its last pod came."""
        self._tickets = itertools.count()
        self.lowest: float = FIXED
        self._counts: dict[float, int] = {}
        self._strata: dict[float, Columns] = {}
        self._sizes: dict[str, dict[int, int]] = {}
        self._unsummed: list[tuple[Footprint, int]] = []
        """Only eviction reads the sums, and they cost far less when pods of one size are added together."""

    def sizes(self, resource: str) -> dict[int, int]:
        """Return how many pods have each amount."""
        self._sum_up()
        return self._sizes.get(resource, {})

    def count(self, uid: str, footprint: Footprint, sign: int) -> None:
        row, stratum = footprint.row, footprint.stratum
        if sign > 0:
            self.on_row.setdefault(row, {})[uid] = None
            self.arrivals[row] = next(self._tickets)
        else:
            drop_from(self.on_row, row, uid)
            if row not in self.on_row:
                del self.arrivals[row]
        self._unsummed.append((footprint, sign))
        if len(self._unsummed) >= _MOST_UNSUMMED or not self.on_row:
            self._sum_up()
        if stratum is None:
            return
        bump(self._counts, stratum, sign)
        if stratum not in self._counts:
            self._sum_up()
            self._strata.pop(stratum, None)
            self.lowest = min(self._counts, default=FIXED)
        elif stratum < self.lowest:
            self.lowest = stratum
            self._journal.signal(Topic.LOWEST_PRIORITY)

    def free_without(self, names: list[str], below: float, *, queued: bool) -> Columns:
        """Return an upper bound on each node's free capacity without the pods in no queue under the priority `below`,
        and with `queued` without all queued pods too."""
        self._sum_up()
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

    def _sum_up(self) -> None:
        alike: dict[tuple[float | None, Resources, int], list[int]] = {}
        for footprint, sign in self._unsummed:
            alike.setdefault((footprint.stratum, footprint.requests, sign), []).append(footprint.row)
        self._unsummed.clear()
        for (stratum, requests, sign), rows in alike.items():
            for name, amount in requests:
                if stratum != FIXED:
                    bump_in(self._sizes, name, amount, sign * len(rows))
                if stratum is not None:
                    columns = self._strata.setdefault(stratum, {})
                    columns[name] = self._column(columns, name)
                    np.add.at(columns[name], rows, sign * min(amount, _LARGEST))

    def _column(self, columns: Columns, name: str) -> Amounts:
        column, size = columns.get(name), self._nodes.size
        if column is None:
            return np.zeros(size, np.int64)
        return column if len(column) == size else np.pad(column, (0, size - len(column)))
