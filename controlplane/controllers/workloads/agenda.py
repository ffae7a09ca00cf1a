"""Which Workloads need a look, and which of their steps is taken next."""

import asyncio
import logging
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager

from cache import faults
from cache.heap import KeyedHeap, pop_due
from controlplane.controllers.workloads.steps import Lane, Rank, Step
from controlplane.runtime.pulse import Pulse, now
from watchers.api.protocol import ApiError, Object
from watchers.workloads.members import Key

log = logging.getLogger(__name__)

_MOST_UNDER_WAY = {Lane.URGENT: 96, Lane.CREATE: 48, Lane.TELL: 4}
"""A lane begins a step only while fewer are under way in all, so that the later lanes yield to the earlier."""
_TRICKLE = 0.5  # seconds between the steps of a lane that has to yield, so that it is late but never starved
_TELL_AFTER = 1.0  # seconds; much that waits is admitted before, and is spared the write
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 60.0
_LOOKS_AT_ONCE = 100
_MOST_KEPT = 4096


class Agenda:
    """A step is decided afresh when its turn comes, unless nothing has changed. One key has one step under way."""

    def __init__(
        self,
        decide: Callable[[Key], Step | None],
        take: Callable[[Key, Step], Awaitable[None]],
        *,
        after_pass: Callable[[], float | None],
        object_of: Callable[[Key], Object | None],
    ) -> None:
        """`after_pass` may name a time by which it wants to be called again.

        `object_of` gives the object on which an internal error is posted."""
        self._object_of = object_of
        self._decide, self._take, self._after_pass = decide, take, after_pass
        self._changed = OrderedDict[Key, None]()
        self._lanes = {lane: KeyedHeap[Key, Rank]() for lane in Lane}
        self._kept: dict[Key, Step] = {}
        self._last_begun = dict.fromkeys(Lane, 0.0)
        self._under_way: dict[Key, bool] = {}
        """With whether it has changed meanwhile."""
        self._others_under_way = 0
        self._timers = KeyedHeap[Key, float]()
        self._failures = Counter[Key]()
        self._complained_at = -_LONGEST_PAUSE
        self._pulse = Pulse()
        self.errors = 0

    @property
    def busy(self) -> bool:
        """Whether anything but messages waits."""
        return bool(self._lanes[Lane.URGENT] or self._lanes[Lane.CREATE] or self._others_under_way)

    def is_failing(self, key: Key) -> bool:
        return key in self._failures

    def look_at(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._changed[key] = None
            self._kept.pop(key, None)
        self._pulse.notify()

    def look_later(self, key: Key, seconds: float) -> None:
        self._timers.put(key, now() + seconds)

    @contextmanager
    def making_way(self) -> Iterator[None]:
        """For an urgent write that somebody else makes."""
        self._others_under_way += 1
        try:
            yield
        finally:
            self._others_under_way -= 1
            self._pulse.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self.look_at(pop_due(self._timers, now()))
                # All are ranked before the first Workload is created.
                for count in range(1, len(self._changed) + 1):
                    self._sort(self._changed.popitem(last=False)[0])
                    if not count % _LOOKS_AT_ONCE:
                        self._begin(Lane.URGENT, tasks)
                        await asyncio.sleep(0)
                times = [*(self._begin(lane, tasks) for lane in Lane), self._after_pass()]
                if first := self._timers.first():
                    times.append(first[0])
                if self._changed:
                    await asyncio.sleep(0)
                else:
                    await self._pulse.wait(min(filter(None, times), default=None))

    def _sort(self, key: Key) -> None:
        if key in self._under_way:
            self._under_way[key] = True
            return
        step = self._step(key)
        if step and step.lane is not Lane.TELL and len(self._kept) < _MOST_KEPT:
            self._kept[key] = step
        for lane, waiting in self._lanes.items():
            if step is None or lane is not step.lane:
                waiting.discard(key)
            elif lane is Lane.CREATE or key not in waiting:
                waiting.put(key, step.rank or (now() + _TELL_AFTER * (lane is Lane.TELL),))

    def _step(self, key: Key) -> Step | None:
        self._timers.discard(key)
        try:
            step = self._decide(key)
        except Exception as error:
            self._failed(key, error)
            return None
        if step is None:
            self._failures.pop(key, None)
        return step

    def _begin(self, lane: Lane, tasks: asyncio.TaskGroup) -> float | None:
        """Returns when to try again, if time alone can help."""
        waiting, looks = self._lanes[lane], 0
        while first := waiting.first():
            rank, key = first
            if lane is Lane.TELL and rank[0] > now():
                return rank[0]
            yields = any(self._lanes[earlier] for earlier in Lane if earlier < lane)
            full = len(self._under_way) + self._others_under_way * (lane > Lane.URGENT) >= _MOST_UNDER_WAY[lane]
            if (yields or full) and now() < self._last_begun[lane] + _TRICKLE:
                return self._last_begun[lane] + _TRICKLE
            if (looks := looks + 1) > _LOOKS_AT_ONCE:
                return now()
            waiting.discard(key)
            if step := self._kept.pop(key, None) or self._step(key):
                self._last_begun[lane], self._under_way[key] = now(), False
                tasks.create_task(self._carry_out(key, step), name="workload step")
        return None

    async def _carry_out(self, key: Key, step: Step) -> None:
        try:
            await self._take(key, step)
            self._failures.pop(key, None)
        except Exception as error:
            self._failed(key, error)
        self.look_at([key] if self._under_way.pop(key) else ())

    def _failed(self, key: Key, error: Exception) -> None:
        self.look_later(key, min(_FIRST_PAUSE * 2 ** min(self._failures[key], 10), _LONGEST_PAUSE))
        self._failures[key] += 1
        if isinstance(error, ApiError) and error.stale:
            return
        self.errors += 1
        if not isinstance(error, ApiError):
            faults.report("reconciling", error, obj=self._object_of(key))
        elif now() - self._complained_at >= _LONGEST_PAUSE:
            self._complained_at = now()
            fields = {"workload": "/".join(key), "cause": str(error)}
            log.warning("could not tend a workload", extra=fields)
