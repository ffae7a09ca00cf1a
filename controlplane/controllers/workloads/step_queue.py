"""Decides the next step of each Workload that has changed, and takes the steps in order of urgency."""

import asyncio
import logging
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from cache import faults
from cache.heap import KeyedHeap, pop_due
from controlplane.controllers.workloads.steps import Lane, Step
from controlplane.runtime.pulse import Pulse, now
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError, Object
from watchers.backoff import Backoff
from watchers.workloads.members import Key

log = logging.getLogger(__name__)

_MOST_UNDER_WAY = {Lane.URGENT: 96, Lane.CREATE: 48, Lane.STATUS: 4}
"""A lane begins a step only while fewer are under way in all, so that the later lanes yield to the earlier."""
_TRICKLE = 0.5  # seconds between the steps of a lane that has to yield, so that it is late but never starved
_TELL_AFTER = 1.0  # seconds; much that waits is admitted before, and is spared the write
_RUSH, _TRICKLE_IN_A_RUSH = 20, 0.1
"""While so many admissions and evictions are written in a second, other messages are so many seconds apart."""
_BACKOFF = Backoff(0.2, 60)
_COMPLAIN_EVERY = 60.0
_DECISIONS_BETWEEN_YIELDS = 100
_MOST_KEPT = 4096


class StepQueue:
    """Queues Workload keys in lanes, and takes one step at a time for each key.

    A step is decided afresh when its turn comes, unless nothing has changed."""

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
        self._lanes = {
            lane: WorkQueue(self._carry_out, workers=math.inf, pace=partial(self._pace, lane)) for lane in Lane
        }
        self._kept: dict[Key, Step] = {}
        self._under_way: dict[Key, bool] = {}
        """For each key whose step is being taken, whether its Workload has changed meanwhile."""
        self._others_under_way = 0
        self._others_began = deque([-math.inf] * _RUSH, _RUSH)
        self._timers = KeyedHeap[Key, float]()
        self._failures = Counter[Key]()
        self._complained_at = -_COMPLAIN_EVERY
        self._sorting = False
        self._pulse = Pulse()

    @property
    def busy(self) -> bool:
        """Whether any step waits, other than those that only update a message."""
        waiting = self._lanes[Lane.URGENT].waiting or self._lanes[Lane.CREATE].waiting
        return bool(waiting or self._others_under_way) or self._in_a_rush

    @property
    def _in_a_rush(self) -> bool:
        return now() < self._others_began[0] + 1

    def is_failing(self, key: Key) -> bool:
        return key in self._failures

    def enqueue(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._changed[key] = None
            self._kept.pop(key, None)
        self._pulse.notify()

    def enqueue_after(self, key: Key, seconds: float) -> None:
        self._timers.put(key, now() + seconds)
        self._pulse.notify()

    @contextmanager
    def making_way(self) -> Iterator[None]:
        """Make the later lanes yield to an urgent write that the caller makes itself."""
        self._others_under_way += 1
        self._others_began.append(now())
        try:
            yield
        finally:
            self._others_under_way -= 1
            self._pulse.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for lane in self._lanes.values():
                tasks.create_task(lane.run(), name="workload steps")
            while True:
                await self._sort_changed()
                times = [self._after_pass(), first[0] if (first := self._timers.first()) else None]
                if self._changed:
                    await asyncio.sleep(0)
                else:
                    await self._pulse.wait(min(filter(None, times), default=None))

    async def _sort_changed(self) -> None:
        """Put each changed Workload's step in its lane. All are ranked before the first Workload is created."""
        self.enqueue(pop_due(self._timers, now()))
        self._sorting = True
        for count in range(1, len(self._changed) + 1):
            self._sort(self._changed.popitem(last=False)[0])
            if not count % _DECISIONS_BETWEEN_YIELDS:
                await asyncio.sleep(0)
        self._sorting = False
        for lane in self._lanes.values():
            if lane.waiting:
                lane.notify()

    def _sort(self, key: Key) -> None:
        if key in self._under_way:
            self._under_way[key] = True
            return
        step = self._step(key)
        if step and step.lane is not Lane.STATUS and len(self._kept) < _MOST_KEPT:
            self._kept[key] = step
        for lane, queue in self._lanes.items():
            if step is None or lane is not step.lane:
                queue.discard(key)
            elif lane is Lane.STATUS:
                queue.add_after(key, _TELL_AFTER)
            else:
                queue.add(key, step.rank)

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

    def _pace(self, lane: Lane) -> float:
        """Return how many seconds the lane must leave between two steps."""
        if self._sorting and lane is not Lane.URGENT:
            return math.inf
        under_way = sum(each.active for each in self._lanes.values()) + self._others_under_way * (lane > Lane.URGENT)
        yields = any(self._lanes[earlier].waiting for earlier in Lane if earlier < lane)
        if yields or under_way >= _MOST_UNDER_WAY[lane]:
            return _TRICKLE
        return _TRICKLE_IN_A_RUSH if lane is Lane.STATUS and self._in_a_rush else 0

    async def _carry_out(self, key: Key) -> bool:
        """Take the key's step. After a failure the step is decided afresh, so the lane itself never retries."""
        if key in self._under_way:
            self._under_way[key] = True
        elif step := self._kept.pop(key, None) or self._step(key):
            self._under_way[key] = False
            try:
                await self._take(key, step)
                self._failures.pop(key, None)
            except Exception as error:
                self._failed(key, error)
            self.enqueue([key] if self._under_way.pop(key) else ())
        self._pulse.notify()
        return True

    def _failed(self, key: Key, error: Exception) -> None:
        self.enqueue_after(key, _BACKOFF.after(self._failures[key]))
        self._failures[key] += 1
        if isinstance(error, ApiError) and error.stale:
            return
        if not isinstance(error, ApiError):
            faults.report("reconciling", error, obj=self._object_of(key))
        elif now() - self._complained_at >= _COMPLAIN_EVERY:
            self._complained_at = now()
            log.warning("could not reconcile a workload", extra={"workload": "/".join(key), "cause": str(error)})
