"""Values that are made when asked for, once for all who ask meanwhile, and then kept for a while."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from controlplane.runtime.pulse import now

T = TypeVar("T")

_TIMES_ITS_COST, _LONGEST = 10, 30.0
_SLOW = 1.0  # seconds


class _Made(NamedTuple, Generic[T]):
    value: T
    fresh_until: float
    expiry: asyncio.TimerHandle


class Cached(Generic[T]):
    """Keeps up to `most` values, each for `seconds`. Errors are not kept.

    Without `seconds` a value is kept for ten times what it took to make, so a small cluster's answers are fresh and a
    large one's cost little. A value that was slow to make also serves while the next is made."""

    def __init__(self, most: int = 1, seconds: float | None = None) -> None:
        self._most, self._seconds = most, seconds
        self._made: dict[Hashable, _Made[T]] = {}
        self._making: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._made or key in self._making

    def __getitem__(self, key: Hashable) -> T:
        return self._made[key].value

    async def get(self, make: Callable[[], Awaitable[T]], key: Hashable = None) -> T:
        made = self._made.get(key)
        if made and now() < made.fresh_until:
            return made.value
        if key not in self._making:
            self._making[key] = asyncio.create_task(self._make(make, key))
            self._making[key].add_done_callback(lambda task: task.cancelled() or task.exception())
        return made.value if made and now() < made.expiry.when() else await asyncio.shield(self._making[key])

    def forget(self, key: Hashable = None) -> None:
        if made := self._made.pop(key, None):
            made.expiry.cancel()

    async def _make(self, make: Callable[[], Awaitable[T]], key: Hashable) -> T:
        began = now()
        try:
            value = await make()
        finally:
            del self._making[key]
        cost = now() - began
        life = self._seconds or min(cost * _TIMES_ITS_COST, _LONGEST)
        grace = life if self._seconds is None and cost > _SLOW else 0
        self.forget(key)
        if len(self._made) >= self._most:
            self.forget(next(iter(self._made)))
        # A millisecond at least, or uvloop would give a handle that has no time.
        expiry = asyncio.get_running_loop().call_later(max(life + grace, 0.002), self.forget, key)
        self._made[key] = _Made(value, now() + life, expiry)
        return value
