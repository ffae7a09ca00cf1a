"""A priority queue whose members can be re-ranked and removed."""

import heapq
import math
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
R = TypeVar("R")


class KeyedHeap(Generic[K, R]):
    """The lowest rank is first; equal ranks go in order of entry."""

    __slots__ = ("_entries", "_heap", "_tickets")

    def __init__(self) -> None:
        self._entries: dict[K, tuple[R, int, K]] = {}
        self._heap: list[tuple[R, int, K]] = []
        self._tickets = 0

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[K]:
        """Iterate over the keys, in no order."""
        return iter(self._entries)

    def rank_of(self, key: K, default: R) -> R:
        return self._entries[key][0] if key in self._entries else default

    def put(self, key: K, rank: R) -> None:
        known = self._entries.get(key)
        if known is None or known[0] != rank:
            self._tickets += 1
            entry = self._entries[key] = (rank, self._tickets, key)
            heapq.heappush(self._heap, entry)
            if known:
                self._compact()

    def discard(self, key: K) -> None:
        if self._entries.pop(key, None):
            self._compact()

    def first(self) -> tuple[R, K] | None:
        while self._heap:
            entry = self._heap[0]
            if self._entries.get(entry[2]) is entry:
                return entry[0], entry[2]
            heapq.heappop(self._heap)
        return None

    def _compact(self) -> None:
        # Outdated entries stay in the heap until they surface or outnumber the others.
        if len(self._heap) > 2 * len(self._entries) + 16:
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)


def pop_due(timers: KeyedHeap[K, float], now: float, most: float = math.inf) -> list[K]:
    due: list[K] = []
    while len(due) < most and (first := timers.first()) and first[0] <= now:
        timers.discard(first[1])
        due.append(first[1])
    return due
