"""Sleepers that wait for room on nodes. A freed node costs only the tests of those to whom it is offered.

A sleeper whose size fits a node that gains room is **called**, and stays so until its turn comes. While the room is
gone the called ones just keep their places, so the next freed node finds them in order already.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from cache.backlog.reasons import describe
from cache.model.resources import Resources
from cache.model.wake import Mask, Room
from cache.view.counts import drop_from
from cache.view.nodes import Amounts, NodeTable

S = TypeVar("S", bound=Hashable)

_MOST_ROWS = 64  # beyond this, counting over the whole table is quicker than over the changed rows


@dataclass(slots=True)
class _RoomWatch:
    room: Room
    found: int
    rows: set[int] | None = field(default_factory=set)
    """Nodes that have gained room since `found` was counted. None stands for too many to list."""
    gainer: int | None = None
    """One of them that it may use."""


class RoomWaits(Generic[S]):
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._watches: dict[S, list[_RoomWatch]] = {}
        self._asleep: dict[Resources, dict[S, None]] = {}
        self._called: dict[Resources, dict[S, None]] = {}
        self._sizes = _Sizes()
        self.on_offer: set[int] = set()
        """The rows that have gained room, for as long as a called sleeper might fit one of them."""

    def add(self, sleeper: S, rooms: Sequence[Room]) -> None:
        if rooms:
            self._watches[sleeper] = [_RoomWatch(room, room.found) for room in rooms]
        for room in rooms:
            self._asleep.setdefault(room.requests, {})[sleeper] = None
            self._sizes.add(room.requests)

    def remove(self, sleeper: S) -> None:
        for watch in self._watches.pop(sleeper, ()):
            drop_from(self._asleep, watch.room.requests, sleeper)
            drop_from(self._called, watch.room.requests, sleeper)
        if not self._called:
            self.on_offer.clear()

    def offer(self, rows: set[int]) -> list[S]:
        """Returns the sleepers that are newly called."""
        if len(self._sizes) > 2 * (len(self._asleep) + len(self._called)) + 64:
            self._sizes = _Sizes([*self._asleep, *self._called])
        fitting, called = self._sizes.within(self._nodes, list(rows)) if self._watches else [], list[S]()
        for size in filter(self._asleep.__contains__, fitting):
            called += (sleepers := self._asleep.pop(size))
            self._called.setdefault(size, {}).update(sleepers)
        if not self._called.keys().isdisjoint(fitting):
            self.on_offer |= rows
        return called

    def withdraw_spent(self) -> bool:
        """Ends the offer, and says so, if better jobs have taken the room."""
        if spent := self._called.keys().isdisjoint(self._sizes.within(self._nodes, list(self.on_offer))):
            self.on_offer.clear()
        return spent

    def answer(self, sleeper: S) -> str:
        """Its turn has come. Returns a condition that holds, in words, and sends it back to sleep."""
        watches = self._watches.get(sleeper, [])
        called = [watch for watch in watches if sleeper in self._called.get(watch.room.requests, ())]
        for watch in called:
            if watch.rows is not None:
                watch.rows = watch.rows | self.on_offer if len(watch.rows) + len(self.on_offer) <= _MOST_ROWS else None
            drop_from(self._called, watch.room.requests, sleeper)
            self._asleep.setdefault(watch.room.requests, {})[sleeper] = None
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


class _Sizes:
    """The distinct requests of sleepers, laid out so that one comparison per resource tests them all."""

    def __init__(self, sizes: Iterable[Resources] = ()) -> None:
        self._known: set[Resources] = set()
        self._sizes: list[Resources] = []
        self._entries: dict[str, list[tuple[int, int]]] = {}
        self._arrays: dict[str, Amounts] = {}
        for size in sizes:
            self.add(size)

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, size: Resources) -> None:
        if size not in self._known:
            for name, amount in size:
                self._entries.setdefault(name, []).append((len(self._sizes), amount))
                self._arrays.pop(name, None)
            self._known.add(size)
            self._sizes.append(size)

    def within(self, nodes: NodeTable, rows: list[int]) -> list[Resources]:
        """Every size that fits one of the rows, and perhaps some that only fit their best figures combined."""
        fits = np.ones(len(self._sizes), np.bool_)
        for name, entries in self._entries.items():
            if name not in self._arrays:
                self._arrays[name] = np.array(entries, np.int64).T.copy()
            indexes, amounts = self._arrays[name]
            most = nodes.free[name][rows].max() if name in nodes.free else 0
            fits[indexes[amounts > most]] = False
        return [self._sizes[index] for index in np.flatnonzero(fits).tolist()]
