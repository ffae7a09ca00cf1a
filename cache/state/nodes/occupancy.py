"""Charges footprints to the nodes, and to everything that counts what runs where."""

from collections.abc import Sequence
from typing import Protocol

from cache.model.hints import Topic
from cache.state.counts import bump_in
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.affinity import AffinityIndex
from cache.state.nodes.residents import Residents
from cache.state.nodes.storage import Storage
from cache.state.nodes.table import NodeTable


class AllocationIndex(Protocol):
    """Keeps count of one kind of allocation."""

    def charge(self, footprint: Footprint, sign: int) -> None:
        """Count a footprint that has an ask or an allocation of any kind. `sign` may be a number of pods."""


class Occupancy:
    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        residents: Residents,
        affinity: AffinityIndex,
        storage: Storage,
        indexes: Sequence[AllocationIndex],
    ) -> None:
        self._journal, self._nodes, self._residents = journal, nodes, residents
        self._affinity, self._storage, self._indexes = affinity, storage, indexes
        self.footprints: dict[str, Footprint] = {}
        self.ports: dict[tuple[int, str], dict[tuple[int, str], int]] = {}
        """For each (port, protocol), the (row, address) pairs that use it."""

    def charge(self, footprint: Footprint, sign: int) -> None:
        self._charge_beyond_requests(footprint, sign)
        self._nodes.charge(footprint.row, footprint.requests, sign)

    def put(self, uid: str, new: Footprint | None) -> None:
        old = self.footprints.pop(uid, None)
        if new:
            self.footprints[uid] = new
        if old == new:
            return
        if old:
            self._residents.count(uid, old, -1)
        if new:
            self._residents.count(uid, new, 1)
        moves = not (old and new and (old.row, old.requests, old.stratum) == (new.row, new.requests, new.stratum))
        charge = self.charge if moves else self._charge_beyond_requests
        if new:
            charge(new, 1)
        if old:
            charge(old, -1)

    def _charge_beyond_requests(self, footprint: Footprint, sign: int) -> None:
        row, shape = footprint.row, footprint.shape
        if footprint.allocations or (shape and shape.asks):
            for index in self._indexes:
                index.charge(footprint, sign)
        if shape is None:
            return
        if footprint.matches or shape.queries:
            self._affinity.charge(row, shape, footprint.matches, sign)
        if shape.volumes:
            self._storage.charge(self._nodes.names[row], shape.volumes, footprint.volumes, sign)
        for port in shape.ports:
            bump_in(self.ports, (port.port, port.protocol), (row, port.address), sign)
            if sign < 0:
                self._journal.signal(Topic.PORT, (port.port, port.protocol))
