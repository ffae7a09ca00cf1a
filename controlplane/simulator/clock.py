"""An event loop that never waits: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import heapq
import math
from collections.abc import Callable
from contextvars import Context
from itertools import count
from typing import Any

from controlplane.runtime.pulse import Pulse, now


class VirtualLoop(asyncio.BaseEventLoop):
    """It has no selector, so it can do no I/O, and it is the same on every platform."""

    def __init__(self, reading: float, unix_time: float) -> None:
        super().__init__()
        self._reading, self._offset = reading, unix_time - reading
        self._timers: list[tuple[float, int, asyncio.TimerHandle]] = []
        self._tickets = count()

    def time(self) -> float:
        return self._reading

    def wall(self) -> float:
        return self._reading + self._offset

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        if when < math.inf:
            heapq.heappush(self._timers, (when, next(self._tickets), timer))
        return timer

    def _run_once(self) -> None:
        ready = self._ready  # type: ignore[attr-defined]
        while not ready:
            when, _, timer = heapq.heappop(self._timers)
            if not timer.cancelled():
                self._reading = max(self._reading, when)
                ready.append(timer)
        for _ in range(len(ready)):
            self.run_handle(ready.popleft())

    def run_handle(self, handle: asyncio.Handle) -> None:
        if not handle.cancelled():
            handle._run()

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        """Do nothing, since a cancelled timer is dropped when its time comes."""

    def _write_to_self(self) -> None:
        """Do nothing, since no other thread needs to wake the loop."""


async def idle() -> None:
    """Return once everything that can run at this instant has."""
    await Pulse().wait(now())
