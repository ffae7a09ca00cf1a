"""Parked classes that wait for room on nodes. A freed node costs only the tests of those to whom it is offered.

A class whose size fits a node that gains room is **called**, and stays so until its turn comes. While the room is
gone the called classes keep their places, so the next freed node finds them in order already.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from cache.backlog.by_size import BySize, Sizes
from cache.backlog.reasons import describe
from cache.model.hints import Mask, Room
from cache.state.nodes.table import NodeTable

S = TypeVar("S", bound=Hashable)

_MOST_ROWS = 64  # beyond this, counting over the whole table is quicker than over the changed rows


@dataclass(slots=True)
class _RoomWatch:
    room: Room
    found: int
    rows: set[int] | None = field(default_factory=set)
    """Nodes that have gained room since `found` was counted. None stands for too many to list."""
    gainer: int | None = None
    """One of those nodes that the pods may use."""


class NodeHints(Generic[S]):
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._watches: dict[S, list[_RoomWatch]] = {}
        self._sizes = Sizes()
        self._uncalled, self._called = BySize[S](self._sizes), BySize[S](self._sizes)
        self.on_offer: set[int] = set()
        """The rows that have gained room, for as long as a called class might fit one of them."""

    def add(self, parked: S, rooms: Sequence[Room]) -> None:
        if rooms:
            self._watches[parked] = [_RoomWatch(room, room.found) for room in rooms]
        for room in rooms:
            self._uncalled.add(room.requests, [parked])

    def remove(self, parked: S) -> None:
        for watch in self._watches.pop(parked, ()):
            self._uncalled.discard(watch.room.requests, parked)
            self._called.discard(watch.room.requests, parked)
        if not self._called:
            self.on_offer.clear()

    def offer(self, rows: set[int]) -> list[S]:
        """Offer the room that these rows have gained, and return the classes that are newly called."""
        if len(self._sizes.listed) > 2 * (len(self._uncalled) + len(self._called)) + 64:
            self._sizes = Sizes()
            self._uncalled, self._called = BySize(self._sizes, self._uncalled), BySize(self._sizes, self._called)
        if not self._watches:
            return []
        fitting, called = self._sizes.within(self._nodes, list(rows)), list[S]()
        for size in self._uncalled.sizes_among(fitting):
            called += (all_parked := self._uncalled.pop(size))
            self._called.add(size, all_parked)
        if self._called.any_among(fitting):
            self.on_offer |= rows
        return called

    def withdraw_spent(self) -> bool:
        """End the offer if better jobs have taken the room. Return whether they have."""
        if spent := not self._called.any_among(self._sizes.within(self._nodes, list(self.on_offer))):
            self.on_offer.clear()
        return spent

    def answer(self, parked: S) -> str:
        """Describe a `Room` hint of the class that holds, if any, and stop offering it the freed nodes."""
        watches = self._watches.get(parked, [])
        called = [watch for watch in watches if self._called.has(watch.room.requests, parked)]
        for watch in called:
            if watch.rows is not None:
                watch.rows = watch.rows | self.on_offer if len(watch.rows) + len(self.on_offer) <= _MOST_ROWS else None
            self._called.discard(watch.room.requests, parked)
            self._uncalled.add(watch.room.requests, [parked])
        if not self._called:
            self.on_offer.clear()
        if met := next(filter(self._has_room, watches), None):
            return describe(met.room) + ("" if met.gainer is None else f" ({self._nodes.names[met.gainer]})")
        return ""

    def _has_room(self, watch: _RoomWatch) -> bool:
        room, nodes, watch.gainer = watch.room, self._nodes, None
        if watch.rows is not None:
            gains = {row: slots for row in watch.rows if (slots := nodes.slots_on(row, room.requests))}
            if gains:
                allowed = self._allowed(room)
                gains = {row: slots for row, slots in gains.items() if allowed[row]}
            watch.rows, watch.gainer = set(gains), next(iter(gains), None)
            if sum(gains.values()) < max(1, room.needed - watch.found):
                return False
        takes = nodes.slots(room.requests, self._allowed(room))
        if room.domains is not None:
            takes = np.bincount(room.domains, takes[: len(room.domains)], minlength=2)[1:].max(keepdims=True)
        watch.found, watch.rows = int(takes.sum()), set()
        return watch.found >= room.needed

    def _allowed(self, room: Room) -> Mask:
        usable = self._nodes.traits.usable(room.rule)
        if room.within is None:
            return usable
        return usable & np.pad(room.within, (0, len(usable) - len(room.within)))
