"""Writes that can wait: status before events, and both behind binds."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from cache import faults
from controlplane.runtime.pulse import Pulse, now
from watchers.api.protocol import ApiError

log = logging.getLogger(__name__)

_LANES = 8
_TRICKLE = 1.0  # seconds between a lane's writes while binds are queued, so that status is late but never starved
_MOST_EVENTS = 50_000
_EVENT_TRIES = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 60.0

Write = Callable[[], Awaitable[None]]


class _Letter(NamedTuple):
    write: Write
    failures: int = 0


class Outbox:
    def __init__(self, *, binds_queued: Callable[[], object]) -> None:
        self._binds_queued = binds_queued
        self._statuses = OrderedDict[Hashable, _Letter]()
        self._events = OrderedDict[Hashable, _Letter]()
        self._resting: set[Hashable] = set()
        """Keys whose write has failed and will be tried again."""
        self._in_flight = 0
        self._complained_at = -_LONGEST_PAUSE
        self._pulse = Pulse()
        self.errors = self.dropped = 0

    def __len__(self) -> int:
        return len(self._statuses) + len(self._events) + len(self._resting) + self._in_flight

    def post_status(self, key: Hashable, write: Write) -> None:
        """`write` looks at the state when its turn comes, so that changes meanwhile cost one write or none."""
        self._post(self._statuses, key, _Letter(write))

    def post_event(self, key: Hashable, write: Write) -> None:
        self._post(self._events, key, _Letter(write))
        if len(self._events) > _MOST_EVENTS:
            self._events.popitem(last=False)
            self.dropped += 1

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(_LANES):
                tasks.create_task(self._lane(), name=f"outbox {number}")

    def _post(self, queue: OrderedDict[Hashable, _Letter], key: Hashable, letter: _Letter) -> None:
        queue.setdefault(key, letter)
        self._pulse.notify()

    async def _lane(self) -> None:
        while True:
            await self._pulse.until(lambda: self._statuses or self._events)
            if self._binds_queued():
                await asyncio.sleep(_TRICKLE)
            # An event costs the API server as much as a bind, so events wait while there is room to keep them.
            events_wait = self._binds_queued() and len(self._events) < _MOST_EVENTS // 2
            if queue := self._statuses or (None if events_wait else self._events):
                await self._send(queue, *queue.popitem(last=False))

    async def _send(self, queue: OrderedDict[Hashable, _Letter], key: Hashable, letter: _Letter) -> None:
        self._in_flight += 1
        try:
            await letter.write()
        except ApiError as error:
            self._failed(queue, key, letter, error)
            if error.transient:
                await asyncio.sleep(_FIRST_PAUSE)
        except Exception as error:
            faults.report("reporting", error, job=key if isinstance(key, str) else None)
        finally:
            self._in_flight -= 1
        await asyncio.sleep(0)  # A write that finds nothing to do never waits.

    def _failed(self, queue: OrderedDict[Hashable, _Letter], key: Hashable, letter: _Letter, error: ApiError) -> None:
        if error.status not in (404, 409):
            self.errors += 1
            if now() - self._complained_at >= _LONGEST_PAUSE:
                self._complained_at = now()
                log.warning("could not write a status or an event", extra={"cause": str(error)})
        if queue is self._events and not (error.transient and letter.failures + 1 < _EVENT_TRIES):
            self.dropped += error.status != 409
        elif error.status != 404 and key not in self._resting:
            self._resting.add(key)
            pause = min(_FIRST_PAUSE * 2 ** min(letter.failures, 10), _LONGEST_PAUSE)
            again = _Letter(letter.write, letter.failures + 1)
            asyncio.get_running_loop().call_later(pause, self._retry, queue, key, again)

    def _retry(self, queue: OrderedDict[Hashable, _Letter], key: Hashable, letter: _Letter) -> None:
        self._resting.remove(key)
        self._post(queue, key, letter)
