"""The clocks that a simulation can replace, and a way for a task to sleep until some state may have changed."""

import asyncio
import time
from collections.abc import Callable


def now() -> float:
    """Read the clock for waits. It is the event loop's, which a simulation can replace."""
    return asyncio.get_running_loop().time()


def wall() -> float:
    """Return Unix seconds, to compare with times in objects. A simulation's loop supplies its own."""
    simulated: Callable[[], float] | None = getattr(asyncio.get_running_loop(), "wall", None)
    return simulated() if simulated else time.time()


def is_virtual() -> bool:
    """Return whether the event loop is a simulation's, which can do no I/O."""
    return hasattr(asyncio.get_running_loop(), "wall")


class Pulse:
    """Wakes the tasks that wait on it. A notification is not kept, so put no `await` between a test and `wait`."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        while self._waiters:
            _finish(self._waiters.pop())

    async def wait(self, deadline: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = None if deadline is None else loop.call_at(deadline, _finish, waiter)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()
            if waiter in self._waiters:
                self._waiters.remove(waiter)

    async def until(self, holds: Callable[[], object]) -> None:
        while not holds():
            await self.wait()


def _finish(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
