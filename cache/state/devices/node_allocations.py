"""Keeps count of what is given out within nodes, be it cards or CPUs, and tells for all nodes at once who fits."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Generic, Protocol, Self, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from cache.model.allocation import Allocation
from cache.model.hints import Signal, Topic
from cache.model.search import Search, SearchBudget
from cache.state.counts import bump_in
from cache.state.journal import Journal
from cache.state.nodes.table import Amounts, NodeTable

W = TypeVar("W", bound=Hashable)
_W_contra = TypeVar("_W_contra", contravariant=True)

_CACHED_WANTS = 256


class Space(Protocol[_W_contra]):
    """What one node has left. It is a value: equal spaces give equal answers."""

    def __hash__(self) -> int: ...

    def most(self, want: _W_contra) -> int:
        """Return an upper bound on how many such pods fit. It is 0 only if none does."""

    def choices(self, want: _W_contra) -> Iterator[Allocation]:
        """Return the ways to fit one pod, best first. One without parts takes nothing."""

    def less(self, given: Allocation) -> Self: ...

    def plain(self) -> Self:
        """Return the space without what only ranks its choices, so that spaces which fit alike are mostly equal."""


S = TypeVar("S", bound=Space)  # type: ignore[type-arg]


class Vacancy(Generic[S, W]):
    """A space, and what it owes to pods whose place in it is open, such as those of an admitted workload."""

    def __init__(self, space: S, owed: tuple[W, ...]) -> None:
        self.space, self._owed = space, owed
        self._slots: dict[W, int] = {}
        self._most_states = SearchBudget.USUAL.states_on_a_node
        self._cut_short: set[W] = set()

    def gave_up(self, want: W) -> bool:
        """Return whether it has no slot for such a pod only because the search reached its limit."""
        return not self.slots(want) and want in self._cut_short

    def raise_limit(self, states: int) -> bool:
        """Let the search visit so many states. Return whether that is more than before."""
        if raised := states > self._most_states:
            self._most_states, self._slots, self._cut_short = states, {}, set()
        return raised

    def slots(self, want: W) -> int:
        slots = self._slots.get(want)
        if slots is None:
            slots = self.space.most(want)
            if slots and self._owed:
                slots = max(1, slots - self._owed.count(want)) if next(self.choices(want), None) else 0
            if len(self._slots) >= _CACHED_WANTS:
                self._slots.clear()
            self._slots[want] = slots
        return slots

    def choices(self, want: W) -> Iterator[Allocation]:
        """Yield the allocations after which all that is owed still fits."""
        hopeless: set[tuple[int, S]] = set()
        for choice in self.space.choices(want):
            if not (self._owed and choice.parts) or self._can_pay(self.space.less(choice).plain(), hopeless):
                yield choice
        if len(hopeless) >= self._most_states:
            self._cut_short.add(want)

    def sparing(self, want: W, reserved: Iterable[Allocation]) -> "Vacancy[S, W]":
        """Return the vacancy less the reserved allocations if such a pod still fits then, or else unchanged."""
        rest = Vacancy[S, W](reduce(lambda space, each: space.less(each), reserved, self.space), self._owed)
        return rest if rest.slots(want) else self

    def _can_pay(self, space: S, hopeless: set[tuple[int, S]]) -> bool:
        owed = self._owed
        path = [] if (0, space) in hopeless else [(space, space.choices(owed[0]))]
        while path and len(hopeless) < self._most_states:
            space, choices = path[-1]
            choice = next(choices, None)
            if choice is None:
                path.pop()
                hopeless.add((len(path), space))
            elif len(path) == len(owed):
                return True
            elif (len(path), rest := space.less(choice).plain()) not in hopeless:
                want = owed[len(path)]
                if rest.most(want) >= owed[len(path) :].count(want):
                    path.append((rest, rest.choices(want)))
        return False


@dataclass(frozen=True, slots=True, weakref_slot=True)
class _Awaited:
    """The subject of a signal. It lives as long as a rejection refers to it, so nobody has to withdraw it."""

    want: Hashable


class _Table:
    def __init__(self, size: int) -> None:
        self.figures, self.stamps = np.zeros(size, np.int64), np.zeros(size, np.int64)


class NodeAllocations(Generic[S, W]):
    def __init__(self, journal: Journal, nodes: NodeTable, topic: Topic, survey: Callable[[int], S]) -> None:
        """`survey` works out a row's space from the node and from `given`."""
        self._journal, self._nodes, self._topic, self._survey = journal, nodes, topic, survey
        self.given: dict[int, dict[Allocation, int]] = {}
        self._owed: dict[int, dict[W, int]] = {}
        self._stamps = np.ones(0, np.int64)
        self._by_row: dict[int, Vacancy[S, W]] = {}
        self._alike: WeakValueDictionary[Hashable, Vacancy[S, W]] = WeakValueDictionary()
        self._awaited: WeakValueDictionary[W, _Awaited] = WeakValueDictionary()
        self._table = lru_cache(_CACHED_WANTS)(lambda _, size: _Table(size))

    @property
    def stamps(self) -> Amounts:
        """For each row a positive number, which grows whenever its vacancy may have changed."""
        if len(self._stamps) < self._nodes.size:
            self._stamps = np.pad(self._stamps, (0, self._nodes.size - len(self._stamps)), constant_values=1)
        return self._stamps

    def vacancy(self, row: int) -> Vacancy[S, W]:
        known = self._by_row.get(row)
        if known is None:
            owed = sorted(self._owed.get(row, {}).items(), reverse=True)
            key = self._survey(row), tuple(want for want, pods in owed for _ in range(pods))
            known = self._alike.get(key) or self._alike.setdefault(key, Vacancy(*key))
            if self._nodes.traits.nodes[row]:
                self._by_row[row] = known
        return known

    def slots(self, want: W, budget: SearchBudget) -> Amounts:
        """Return for each row at most how many such pods fit."""

        def gave_up() -> list[int]:
            return np.flatnonzero(self._column((want, None), lambda vacancy: vacancy.gave_up(want))).tolist()

        if self._owed and budget.scale > 1:
            rows = [row for row in gave_up() if budget.concerns(self._nodes.names[row])]
            if [row for row in rows if self.vacancy(row).raise_limit(budget.limits.states_on_a_node)]:
                self.stamps[rows] += 1
        if self._owed and gave_up():
            budget.reached.add(Search.DEVICES)
        return self._column(want, lambda vacancy: vacancy.slots(want))

    def measure(self, gauge: Callable[[S, W], int], want: W) -> Amounts:
        return self._column((gauge, want), lambda vacancy: gauge(vacancy.space, want))

    def hint(self, want: W) -> Signal:
        """Return the signal that comes when some node can take more such pods than before."""
        return Signal(self._topic, self._awaited.get(want) or self._awaited.setdefault(want, _Awaited(want)))

    def give(self, row: int, allocation: Allocation, pods: int) -> None:
        before = self._before(row, pods)
        bump_in(self.given, row, allocation, pods)
        self._after(row, before)

    def owe(self, row: int, want: W, pods: int) -> None:
        before = self._before(row, pods)
        bump_in(self._owed, row, want, pods)
        self._after(row, before)

    def review(self, row: int, *, signals: bool = True) -> None:
        """Recompute the node's allocations after a change of the node, or of what is published about it."""
        before = self._by_row.get(row)
        self._after(row, None)
        if signals and self._awaited and self._nodes.traits.nodes[row] and (after := self.vacancy(row)) is not before:
            self._signal(after.slots)

    def _column(self, key: Hashable, figure: Callable[[Vacancy[S, W]], int]) -> Amounts:
        """Return this figure for every node.

        Only rows that have changed are looked at again, and of those that are alike only one."""
        table, stamps = self._table(key, self._nodes.size), self.stamps
        stale = np.flatnonzero(table.stamps != stamps)
        vacancies = [self.vacancy(row) for row in stale.tolist()]
        figures = {each: figure(each) for each in set(vacancies)}
        table.figures[stale], table.stamps[stale] = [figures[each] for each in vacancies], stamps[stale]
        return table.figures.copy()

    def _before(self, row: int, pods: int) -> Vacancy[S, W] | None:
        return self.vacancy(row) if pods < 0 and self._awaited and not self._journal.muted else None

    def _after(self, row: int, before: Vacancy[S, W] | None) -> None:
        self._by_row.pop(row, None)
        self.stamps[row] += 1
        if before and (after := self.vacancy(row)) is not before:
            self._signal(lambda want: after.slots(want) > before.slots(want))

    def _signal(self, is_helped: Callable[[W], object]) -> None:
        for want, subject in list(self._awaited.items()):
            if is_helped(want):
                self._journal.signal(self._topic, subject)
