"""The wake index. A change stirs the sleepers that it might help; each is tested only when its turn comes."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cache.backlog.node_hints import RoomWaits
from cache.backlog.quota_hints import QuotaWaits
from cache.backlog.reasons import describe
from cache.model.hints import NODES_CHANGED, FreeInTotal, Hint, QuotaRoom, Room, Sifted, Signal, Topic, Usable, Wake
from cache.state.cluster import ClusterState
from cache.state.counts import drop_from
from cache.state.journal import Changes

S = TypeVar("S", bound=Hashable)

_NODES_OR_CAPACITY = NODES_CHANGED, Signal(Topic.CAPACITY)
_ANY_HINT = Hint(Signal(Topic.FIRST_IN_QUEUE))


@dataclass(slots=True)
class _Sleep:
    wakes: tuple[Wake, ...]
    signalled: Wake | None = None
    fired: list[Signal] = field(default_factory=list)
    """The signals of hints, since it last listened for them."""
    rested: bool = False
    unsifted: dict[Signal, set[int]] = field(default_factory=dict)

    def hear(self, signal: Signal, rows: set[int]) -> None:
        self.unsifted.setdefault(signal, set()).update(rows)

    def sift(self) -> Sifted | None:
        heard, self.unsifted = self.unsifted, {}
        sifted = (wake for wake in self.wakes if isinstance(wake, Sifted) and wake.signal in heard)
        return next((wake for wake in sifted if wake.test(heard[wake.signal])), None) if heard else None


class WakeIndex(Generic[S]):
    def __init__(self, view: ClusterState) -> None:
        self._view, self._nodes = view, view.nodes
        self._sleeps: dict[S, _Sleep] = {}
        self._by_signal: dict[Signal, dict[S, bool]] = {}
        """True where the signal is itself the wake, False where it only prompts a test."""
        self._by_hint: dict[Signal, dict[S, None]] = {}
        self._by_sifted: dict[Signal, dict[S, None]] = {}
        self._by_total: dict[FreeInTotal, dict[S, None]] = {}
        self._by_quota = QuotaWaits[S](view.queues)
        self.rooms = RoomWaits[S](view.nodes)

    def __len__(self) -> int:
        return len(self._sleeps)

    def add(self, sleeper: S, wakes: tuple[Wake, ...]) -> None:
        self._sleeps[sleeper] = _Sleep(wakes)
        self.rooms.add(sleeper, [wake for wake in wakes if isinstance(wake, Room)])
        for wake in wakes:
            match wake:
                case Signal():
                    self._by_signal.setdefault(wake, {})[sleeper] = True
                case Hint():
                    self._by_hint.setdefault(wake.signal, {})[sleeper] = None
                case Sifted():
                    self._by_sifted.setdefault(wake.signal, {})[sleeper] = None
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        self._by_signal.setdefault(signal, {}).setdefault(sleeper, False)
                case FreeInTotal():
                    self._by_total.setdefault(wake, {})[sleeper] = None
                case QuotaRoom():
                    self._by_quota.add(sleeper, wake)

    def remove(self, sleeper: S) -> None:
        self.rooms.remove(sleeper)
        for wake in self._sleeps.pop(sleeper).wakes:
            match wake:
                case Signal():
                    drop_from(self._by_signal, wake, sleeper)
                case Hint():
                    drop_from(self._by_hint, wake.signal, sleeper)
                case Sifted():
                    drop_from(self._by_sifted, wake.signal, sleeper)
                case Usable():
                    for signal in _NODES_OR_CAPACITY:
                        drop_from(self._by_signal, signal, sleeper)
                case FreeInTotal():
                    drop_from(self._by_total, wake, sleeper)
                case QuotaRoom():
                    self._by_quota.remove(sleeper, wake)

    def awaits(self, sleeper: S, signal: Signal) -> bool:
        return sleeper in self._by_signal.get(signal, ())

    def rouse(self, sleeper: S, wake: Wake) -> None:
        self._sleeps[sleeper].signalled = wake

    def stirred_by(self, changes: Changes) -> list[S]:
        stirred: list[S] = []
        for signal in self._signals(changes):
            for sleeper, decisive in self._by_signal.get(signal, {}).items():
                if decisive:
                    self._sleeps[sleeper].signalled = signal
                stirred.append(sleeper)
            for sleeper in self._by_sifted.get(signal, ()):
                self._sleeps[sleeper].hear(signal, changes.rows)
                stirred.append(sleeper)
        stirred += self._by_quota.stirred_by(changes)
        if changes.rows:
            for sleepers in self._by_total.values():
                stirred += sleepers
        return stirred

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
        takes = any(isinstance(wake, Hint) for wake in sleep.wakes)
        sleep.wakes += (_ANY_HINT,) if takes else ()
        sleep.fired += [_ANY_HINT.signal] if takes else []
        return takes

    def heeds_hints(self, sleeper: S) -> bool:
        """Whether one that has come may help. If not, it listens for them again."""
        sleep = self._sleeps[sleeper]
        fired = (wake for wake in sleep.wakes if isinstance(wake, Hint) and wake.signal in sleep.fired)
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
        if wake := next(filter(self._holds, sleep.wakes), None) or sleep.sift():
            return describe(wake)
        return describe(sleep.fired[-1]) if sleep.rested and self.heeds_hints(sleeper) else ""

    def _holds(self, wake: Wake) -> bool:
        match wake:
            case Usable():
                usable = self._nodes.traits.usable(wake.rule)
                return bool(self._nodes.slots(wake.requests, usable, self._nodes.offered).sum() >= wake.needed)
            case FreeInTotal():
                return self._nodes.free_in_total(wake.resource) >= wake.amount
            case QuotaRoom():
                account = self._view.queues.accounts.get(wake.queue)
                return account is not None and account.available(wake.stock) >= wake.amount
        return False

    def _signals(self, changes: Changes) -> list[Signal]:
        signals = list(changes.signals)
        if changes.rows:
            signals.append(Signal(Topic.ROOM))
        # A hold takes up what is freed under it, where only those who may pass the hold can see it.
        if self._view.reservations.by_job and (changes.rows or changes.queues):
            signals.append(Signal(Topic.HELD))
        return signals
