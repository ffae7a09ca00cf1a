"""A queue of keys that need work, with retries, like client-go's."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from cache import faults
from cache.heap import KeyedHeap, pop_due
from controlplane.runtime.pulse import Pulse, now
from watchers.backoff import Backoff

K = TypeVar("K", bound=Hashable)
Rank = tuple[float, ...]
"""The lowest goes first. Equal ranks go in the order in which they were added."""

_KEYS_BETWEEN_YIELDS = 100  # Work that finds nothing to do never awaits.
_LONGEST_PAUSE = 1.0
_USUAL_BACKOFF = Backoff(0.2, 60)


class WorkQueue(Generic[K]):
    """Calls `work` for each key that is added.

    A key waits once however often it is added, and is never worked on twice at once: one that is added meanwhile gets
    another turn afterwards. If `work` returns False or raises, the key comes back after the back-off.
    """

    def __init__(
        self,
        work: Callable[[K], Awaitable[bool]],
        *,
        workers: float = 1,
        backoff: Backoff = _USUAL_BACKOFF,
        pace: Callable[[], float] | None = None,
        stage: faults.Stage = "reconciling",
    ) -> None:
        """`pace` returns how many seconds must pass between two starts. Call `notify` when that has fallen."""
        self._work, self._workers, self._backoff, self._pace, self._stage = work, workers, backoff, pace, stage
        self._waiting, self._delayed = KeyedHeap[K, Rank](), KeyedHeap[K, float]()
        self._active: dict[K, Rank | None] = {}
        """The keys being worked on, each with its new rank if it has been added again."""
        self._failures: dict[K, int] = {}
        self._last_start = -1e9  # Long ago, but finite: a pace may be infinite.
        self._pulse = Pulse()
        self.notify = self._pulse.notify

    @property
    def waiting(self) -> int:
        """How many keys only await a worker."""
        return len(self._waiting)

    @property
    def active(self) -> int:
        return len(self._active)

    def __contains__(self, key: K) -> bool:
        """Return whether the key has a turn to come."""
        return key in self._waiting or key in self._delayed or self._active.get(key) is not None

    def failures(self, key: K) -> int:
        """Return how often in a row the work on this key has failed."""
        return self._failures.get(key, 0)

    def add(self, key: K, rank: Rank = ()) -> None:
        if key in self._active:
            self._active[key] = rank
        else:
            self._waiting.put(key, rank)
            self.notify()

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key later, unless it has a turn before that."""
        if (due := now() + seconds) < self._delayed.rank_of(key, math.inf):
            self._delayed.put(key, due)
            self.notify()

    def discard(self, key: K) -> None:
        """Cancel the key's coming turn."""
        self._waiting.discard(key)
        self._delayed.discard(key)
        self._failures.pop(key, None)
        if key in self._active:
            self._active[key] = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                for key in pop_due(self._delayed, now()):
                    if key not in self._waiting:
                        self.add(key)
                while len(self._active) < self._workers and (taken := self._take()):
                    tasks.create_task(self._drain(*taken), name=self._stage)
                await self._pulse.wait(self._next_look())

    def _next_look(self) -> float | None:
        times = [first[0]] if (first := self._delayed.first()) else []
        if self._pace and self._waiting and len(self._active) < self._workers:
            times.append(min(self._last_start + self._pace(), now() + _LONGEST_PAUSE))
        return min(times, default=None)

    def _take(self) -> tuple[K] | None:
        """Return the next key, in a tuple since None is a key too."""
        if (first := self._waiting.first()) is None:
            return None
        if self._pace:
            if (gap := self._pace()) == math.inf or now() < self._last_start + gap:
                return None
            self._last_start = now()
        key = first[1]
        self._waiting.discard(key)
        self._delayed.discard(key)
        self._active[key] = None
        return (key,)

    async def _drain(self, key: K) -> None:
        await self._process(key)
        for _ in range(_KEYS_BETWEEN_YIELDS):
            if not (taken := self._take()):
                break
            await self._process(*taken)
        if self._waiting:
            self.notify()

    async def _process(self, key: K) -> None:
        try:
            done = await self._work(key)
        except Exception as error:
            faults.report(self._stage, error, job=key if isinstance(key, str) else None)
            done = False
        if (rank := self._active.pop(key)) is not None:
            self._waiting.put(key, rank)
        if done:
            self._failures.pop(key, None)
        else:
            self.add_after(key, self._backoff.after(self.failures(key)))
            self._failures[key] = self.failures(key) + 1
