"""The wake index. A change requeues the sleepers that it might help; each is tested only when its turn comes."""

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
class _Sleep:
    hints: tuple[QueueingHint, ...]
    signalled: QueueingHint | None = None
    fired: list[Signal] = field(default_factory=list)
    """The signals of hints, since it last listened for them."""
    rested: bool = False
    unsifted: dict[Signal, set[int]] = field(default_factory=dict)

    def hear(self, signal: Signal, rows: set[int]) -> None:
        self.unsifted.setdefault(signal, set()).update(rows)

    def sift(self) -> Filtered | None:
        heard, self.unsifted = self.unsifted, {}
        sifted = (hint for hint in self.hints if isinstance(hint, Filtered) and hint.signal in heard)
        return next((hint for hint in sifted if hint.test(heard[hint.signal])), None) if heard else None


class HintIndex(Generic[S]):
    def __init__(self, state: ClusterState) -> None:
        self._state, self._nodes = state, state.nodes
        self._sleeps: dict[S, _Sleep] = {}
        self._by_signal: dict[Signal, dict[S, bool]] = {}
        """True where the signal is itself the wake, False where it only prompts a test."""
        self._by_hint: dict[Signal, dict[S, None]] = {}
        self._by_sifted: dict[Signal, dict[S, None]] = {}
        self._by_total: dict[FreeInTotal, dict[S, None]] = {}
        self._by_quota = QuotaHints[S](state.queues)
        self.rooms = NodeHints[S](state.nodes)

    def __len__(self) -> int:
        return len(self._sleeps)

    def add(self, sleeper: S, hints: tuple[QueueingHint, ...]) -> None:
        self._sleeps[sleeper] = _Sleep(hints)
        self.rooms.add(sleeper, [hint for hint in hints if isinstance(hint, Room)])
        for hint in hints:
            match hint:
                case Signal():
                    self._by_signal.setdefault(hint, {})[sleeper] = True
                case Paced():
                    self._by_hint.setdefault(hint.signal, {})[sleeper] = None
                case Filtered():
                    self._by_sifted.setdefault(hint.signal, {})[sleeper] = None
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        self._by_signal.setdefault(signal, {}).setdefault(sleeper, False)
                case FreeInTotal():
                    self._by_total.setdefault(hint, {})[sleeper] = None
                case QuotaRoom():
                    self._by_quota.add(sleeper, hint)

    def remove(self, sleeper: S) -> None:
        self.rooms.remove(sleeper)
        for hint in self._sleeps.pop(sleeper).hints:
            match hint:
                case Signal():
                    drop_from(self._by_signal, hint, sleeper)
                case Paced():
                    drop_from(self._by_hint, hint.signal, sleeper)
                case Filtered():
                    drop_from(self._by_sifted, hint.signal, sleeper)
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        drop_from(self._by_signal, signal, sleeper)
                case FreeInTotal():
                    drop_from(self._by_total, hint, sleeper)
                case QuotaRoom():
                    self._by_quota.remove(sleeper, hint)

    def awaits(self, sleeper: S, signal: Signal) -> bool:
        return sleeper in self._by_signal.get(signal, ())

    def rouse(self, sleeper: S, hint: QueueingHint) -> None:
        self._sleeps[sleeper].signalled = hint

    def requeued_by(self, changes: Changes) -> list[S]:
        requeued: list[S] = []
        for signal in self._signals(changes):
            for sleeper, decisive in self._by_signal.get(signal, {}).items():
                if decisive:
                    self._sleeps[sleeper].signalled = signal
                requeued.append(sleeper)
            for sleeper in self._by_sifted.get(signal, ()):
                self._sleeps[sleeper].hear(signal, changes.rows)
                requeued.append(sleeper)
        requeued += self._by_quota.requeued_by(changes)
        if changes.rows:
            for sleepers in self._by_total.values():
                requeued += sleepers
        return requeued

    def hinted_by(self, changes: Changes) -> list[S]:
        """A hint names a sleeper once, so that further events cost nothing until it has been tried."""
        hinted: list[S] = []
        for signal in self._signals(changes):
            for sleeper in self._by_hint.pop(signal, ()):
                self._sleeps[sleeper].fired.append(signal)
                hinted.append(sleeper)
        return hinted

    def hint_all(self, sleeper: S) -> bool:
        """As if an untested hint had come. False if it takes none."""
        sleep = self._sleeps[sleeper]
        takes = any(isinstance(hint, Paced) for hint in sleep.hints)
        sleep.hints += (_ANY_HINT,) if takes else ()
        sleep.fired += [_ANY_HINT.signal] if takes else []
        return takes

    def heeds_hints(self, sleeper: S) -> bool:
        """Whether one that has come may help. If not, it listens for them again."""
        sleep = self._sleeps[sleeper]
        fired = (wake for wake in sleep.hints if isinstance(wake, Paced) and wake.signal in sleep.fired)
        sleep.rested = any(hint.test is None or hint.test() for hint in fired)
        while sleep.fired and not sleep.rested:
            self._by_hint.setdefault(sleep.fired.pop(), {})[sleeper] = None
        return sleep.rested

    def has_hints(self, sleeper: S) -> bool:
        return bool(self._sleeps[sleeper].fired)

    def helped_by(self, sleeper: S) -> str:
        """A condition that holds now, in words. Room that a better job has taken meanwhile wakes nobody."""
        sleep = self._sleeps[sleeper]
        if sleep.signalled:
            return describe(sleep.signalled)
        if room := self.rooms.answer(sleeper):
            return room
        if hint := next(filter(self._holds, sleep.hints), None) or sleep.sift():
            return describe(hint)
        return describe(sleep.fired[-1]) if sleep.rested and self.heeds_hints(sleeper) else ""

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
        # A hold takes up what is freed under it, where only those who may pass the hold can see it.
        if self._state.reservations.by_job and (changes.rows or changes.queues):
            signals.append(Signal(Topic.HELD))
        return signals
