"""CPU pinning and NUMA nodes.

A node reports what its zones have in use, but late, and without saying for whom. Rouse counts its own pods as they
come and go, and from the report only what its running pods do not explain.
"""

from collections import Counter

from cache.model.hints import Topic
from cache.model.numa import KIND, NOWHERE, NumaLayout, Placing, ZoneAsk, Zones, total
from cache.state.counts import bump, drop_from
from cache.state.devices.node_allocations import NodeAllocations
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable

_Use = Counter[tuple[int, str]]


class Cpus:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
        self.book = NodeAllocations[Zones, ZoneAsk](journal, nodes, Topic.NUMA, self._survey)
        self.layouts: dict[str, NumaLayout] = {}
        """By node."""
        self.aligned: dict[str, int] = {}
        """By resource, how many zones list it under a kubelet that aligns."""
        self._versions: dict[str, dict[str, NumaLayout]] = {}
        self._explained: dict[str, _Use] = {}
        """By node, the most that running pods have used since its report."""
        self._foreign: dict[str, _Use] = {}
        """By node, what was reported before the pods that have started since, and so cannot be theirs."""
        nodes.followers += (self.book.review,)

    def charge(self, footprint: Footprint, sign: int) -> None:
        row, given = footprint.row, next((each for each in footprint.allocations if each.kind == KIND), None)
        if given is None:
            if footprint.shape and (ask := footprint.shape.ask(ZoneAsk)):
                self.book.owe(row, ask, sign)
        elif given != NOWHERE:
            self.book.give(row, given, sign)
            # A pod that is charged anew is for a moment charged twice.
            if sign > 0 and not self._journal.muted and self.book.given[row][given] == 1:
                self._note_start(row, Placing(*given.parts))

    def put(self, node: str, version: str, layout: NumaLayout | None) -> None:
        """Store a node's CPU layout.

        Of one object that is served in several versions of its API, the latest counts."""
        drop_from(self._versions, node, version)
        if layout:
            self._versions.setdefault(node, {})[version] = layout
        latest = max(versions := self._versions.get(node, {}), default="")
        if version >= latest:
            self._report(node, versions.get(latest))

    def _note_start(self, row: int, placing: Placing) -> None:
        node = self._nodes.names[row]
        if placing.started and node in self.layouts:
            self._explained[node] |= self._running(row)
            if placing._replace(started=0).allocation() not in self.book.given[row]:  # It may have run for long.
                self._foreign[node] &= self._unexplained(node)
            self.book.review(row, signals=False)

    def _report(self, node: str, layout: NumaLayout | None) -> None:
        old, row = self.layouts.pop(node, None), self._nodes.rows.get(node)
        self._explained.pop(node, None)
        foreign = self._foreign.pop(node, None)
        if layout:
            self.layouts[node] = layout
            self._explained[node] = self._running(row)
            self._foreign[node] = self._unexplained(node)
            if foreign is not None and any(each.holder and not each.started for each in self._placings(row)):
                self._foreign[node] &= foreign  # What has been added may be theirs.
        for each, sign in ((old, -1), (layout, 1)):
            for zone in each.idle.zones if each and each.idle.scope else ():
                for name, _ in zone.free:
                    bump(self.aligned, name, sign)
        if row is not None:
            self.book.review(row)

    def _placings(self, row: int | None) -> list[Placing]:
        return [] if row is None else [Placing(*given.parts) for given in self.book.given.get(row, ())]

    def _running(self, row: int | None) -> _Use:
        return total(part for placing in self._placings(row) if placing.started for part in placing.predicted)

    def _unexplained(self, node: str) -> _Use:
        return total(self.layouts[node].in_use) - self._explained[node]

    def _survey(self, row: int) -> Zones:
        node = self._nodes.names[row]
        if (layout := self.layouts.get(node)) is None:
            return Zones()
        unexplained = self._unexplained(node) | self._foreign[node]
        zones = layout.idle.less(Placing(tuple((z, ((name, n),)) for (z, name), n in unexplained.items())).allocation())
        for given, pods in sorted(self.book.given.get(row, {}).items()):  # Where cpusets overlap, the order matters.
            for _ in range(pods):
                zones = zones.less(given)
        return zones
