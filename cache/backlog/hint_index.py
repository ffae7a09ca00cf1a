"""Parked classes by their queueing hints. A change requeues those that it might help, to be tested in their turn."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cache.backlog.node_hints import NodeHints
from cache.backlog.quota_hints import QuotaHints
from cache.backlog.reasons import describe
from cache.model.hints import (
    NODES_CHANGED,
    Filtered,
    FreeInTotal,
    Paced,
    QueueingHint,
    QuotaRoom,
    Room,
    Signal,
    Topic,
    Usable,
)
from cache.state.cluster import ClusterState
from cache.state.counts import drop_from
from cache.state.journal import Changes

S = TypeVar("S", bound=Hashable)

_NODES_OR_CAPACITY = NODES_CHANGED, Signal(Topic.CAPACITY)
_ALWAYS_HELPS = Paced(Signal(Topic.FIRST_IN_QUEUE))  # It has no test.


@dataclass(slots=True)
class _Parking:
    hints: tuple[QueueingHint, ...]
    signalled: QueueingHint | None = None
    fired: list[Signal] = field(default_factory=list)
    """The signals of paced hints that have come since the class last listened for them."""
    paced_may_help: bool = False
    unfiltered: dict[Signal, set[int]] = field(default_factory=dict)
    """By the signal of a filtered hint, the rows that have gained room since the hint was last tested."""

    def hear(self, signal: Signal, rows: set[int]) -> None:
        self.unfiltered.setdefault(signal, set()).update(rows)

    def first_that_matters(self) -> Filtered | None:
        heard, self.unfiltered = self.unfiltered, {}
        filtered = (hint for hint in self.hints if isinstance(hint, Filtered) and hint.signal in heard)
        return next((hint for hint in filtered if hint.test(heard[hint.signal])), None) if heard else None


class HintIndex(Generic[S]):
    def __init__(self, state: ClusterState) -> None:
        self._state, self._nodes = state, state.nodes
        self._parkings: dict[S, _Parking] = {}
        self._by_signal: dict[Signal, dict[S, bool]] = {}
        """True where the signal alone wakes the class, False where it only prompts a test."""
        self._by_paced: dict[Signal, dict[S, None]] = {}
        self._by_filtered: dict[Signal, dict[S, None]] = {}
        self._by_total: dict[FreeInTotal, dict[S, None]] = {}
        self._by_quota = QuotaHints[S](state.queues)
        self.rooms = NodeHints[S](state.nodes)

    def __len__(self) -> int:
        return len(self._parkings)

    def add(self, parked: S, hints: tuple[QueueingHint, ...]) -> None:
        self._parkings[parked] = _Parking(hints)
        self.rooms.add(parked, [hint for hint in hints if isinstance(hint, Room)])
        for hint in hints:
            match hint:
                case Signal():
                    self._by_signal.setdefault(hint, {})[parked] = True
                case Paced():
                    self._by_paced.setdefault(hint.signal, {})[parked] = None
                case Filtered():
                    self._by_filtered.setdefault(hint.signal, {})[parked] = None
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        self._by_signal.setdefault(signal, {}).setdefault(parked, False)
                case FreeInTotal():
                    self._by_total.setdefault(hint, {})[parked] = None
                case QuotaRoom():
                    self._by_quota.add(parked, hint)

    def remove(self, parked: S) -> None:
        self.rooms.remove(parked)
        for hint in self._parkings.pop(parked).hints:
            match hint:
                case Signal():
                    drop_from(self._by_signal, hint, parked)
                case Paced():
                    drop_from(self._by_paced, hint.signal, parked)
                case Filtered():
                    drop_from(self._by_filtered, hint.signal, parked)
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        drop_from(self._by_signal, signal, parked)
                case FreeInTotal():
                    drop_from(self._by_total, hint, parked)
                case QuotaRoom():
                    self._by_quota.remove(parked, hint)

    def awaits(self, parked: S, signal: Signal) -> bool:
        return parked in self._by_signal.get(signal, ())

    def signal(self, parked: S, hint: QueueingHint) -> None:
        self._parkings[parked].signalled = hint

    def requeued_by(self, changes: Changes) -> list[S]:
        requeued: list[S] = []
        for signal in self._signals(changes):
            for parked, decisive in self._by_signal.get(signal, {}).items():
                if decisive:
                    self._parkings[parked].signalled = signal
                requeued.append(parked)
            for parked in self._by_filtered.get(signal, ()):
                self._parkings[parked].hear(signal, changes.rows)
                requeued.append(parked)
        requeued += self._by_quota.requeued_by(changes)
        if changes.rows:
            for all_parked in self._by_total.values():
                requeued += all_parked
        return requeued

    def hinted_by(self, changes: Changes) -> list[S]:
        """Return the parked classes whose paced hints these changes fire.

        A class stops listening for a signal that has fired, so further events cost nothing until it has been tried."""
        hinted: list[S] = []
        for signal in self._signals(changes):
            for parked in self._by_paced.pop(signal, ()):
                self._parkings[parked].fired.append(signal)
                hinted.append(parked)
        return hinted

    def hint_all(self, parked: S) -> bool:
        """Act as if an untested paced hint had fired for the class. Return False if it has no paced hints."""
        parking = self._parkings[parked]
        if not any(isinstance(hint, Paced) for hint in parking.hints):
            return False
        parking.hints += (_ALWAYS_HELPS,)
        parking.fired.append(_ALWAYS_HELPS.signal)
        return True

    def heeds_hints(self, parked: S) -> bool:
        """Return whether a paced hint that has fired may help the class. If none may, listen for them again."""
        parking = self._parkings[parked]
        fired = (hint for hint in parking.hints if isinstance(hint, Paced) and hint.signal in parking.fired)
        parking.paced_may_help = any(hint.test is None or hint.test() for hint in fired)
        while parking.fired and not parking.paced_may_help:
            self._by_paced.setdefault(parking.fired.pop(), {})[parked] = None
        return parking.paced_may_help

    def has_hints(self, parked: S) -> bool:
        """Return whether a paced hint of the class has fired."""
        return bool(self._parkings[parked].fired)

    def helped_by(self, parked: S) -> str:
        """Describe a hint of the class that holds now, if any. Room that a better job has taken wakes nobody."""
        parking = self._parkings[parked]
        if parking.signalled:
            return describe(parking.signalled)
        if room := self.rooms.answer(parked):
            return room
        if hint := next(filter(self._holds, parking.hints), None) or parking.first_that_matters():
            return describe(hint)
        return describe(parking.fired[-1]) if parking.paced_may_help and self.heeds_hints(parked) else ""

    def _holds(self, hint: QueueingHint) -> bool:
        match hint:
            case Usable():
                usable = self._nodes.traits.usable(hint.rule)
                return bool(self._nodes.slots(hint.requests, usable, self._nodes.offered).sum() >= hint.needed)
            case FreeInTotal():
                return self._nodes.free_in_total(hint.resource) >= hint.amount
            case QuotaRoom():
                account = self._state.queues.accounts.get(hint.queue)
                return account is not None and account.available(hint.flavor_resource) >= hint.amount
        return False

    def _signals(self, changes: Changes) -> list[Signal]:
        signals = list(changes.signals)
        if changes.rows:
            signals.append(Signal(Topic.ROOM))
        # A reservation takes up what is freed under it, where only those who may pass the reservation can see it.
        if self._state.reservations.by_job and (changes.rows or changes.queues):
            signals.append(Signal(Topic.ANY_RESERVATION))
        return signals
