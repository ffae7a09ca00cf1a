"""The wake index. A change requeues the parked classes that it might help; each is tested only when its turn comes."""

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
_ANY_HINT = Paced(Signal(Topic.FIRST_IN_QUEUE))


@dataclass(slots=True)
class _Parking:
    hints: tuple[QueueingHint, ...]
    signalled: QueueingHint | None = None
    fired: list[Signal] = field(default_factory=list)
    """The signals of hints, since it last listened for them."""
    rested: bool = False
    unfiltered: dict[Signal, set[int]] = field(default_factory=dict)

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
        """True where the signal is itself the wake, False where it only prompts a test."""
        self._by_hint: dict[Signal, dict[S, None]] = {}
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
                    self._by_hint.setdefault(hint.signal, {})[parked] = None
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
                    drop_from(self._by_hint, hint.signal, parked)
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

        A hint names a parked class once, so that further events cost nothing until it has been tried."""
        hinted: list[S] = []
        for signal in self._signals(changes):
            for parked in self._by_hint.pop(signal, ()):
                self._parkings[parked].fired.append(signal)
                hinted.append(parked)
        return hinted

    def hint_all(self, parked: S) -> bool:
        """Act as if an untested paced hint had fired for the class. Return False if it has no paced hints."""
        parking = self._parkings[parked]
        takes = any(isinstance(hint, Paced) for hint in parking.hints)
        parking.hints += (_ANY_HINT,) if takes else ()
        parking.fired += [_ANY_HINT.signal] if takes else []
        return takes

    def heeds_hints(self, parked: S) -> bool:
        """Return whether one that has come may help. If not, it listens for them again."""
        parking = self._parkings[parked]
        fired = (wake for wake in parking.hints if isinstance(wake, Paced) and wake.signal in parking.fired)
        parking.rested = any(hint.test is None or hint.test() for hint in fired)
        while parking.fired and not parking.rested:
            self._by_hint.setdefault(parking.fired.pop(), {})[parked] = None
        return parking.rested

    def has_hints(self, parked: S) -> bool:
        return bool(self._parkings[parked].fired)

    def helped_by(self, parked: S) -> str:
        """Return a condition that holds now, in words. Room that a better job has taken meanwhile wakes nobody."""
        parking = self._parkings[parked]
        if parking.signalled:
            return describe(parking.signalled)
        if room := self.rooms.answer(parked):
            return room
        if hint := next(filter(self._holds, parking.hints), None) or parking.first_that_matters():
            return describe(hint)
        return describe(parking.fired[-1]) if parking.rested and self.heeds_hints(parked) else ""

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
