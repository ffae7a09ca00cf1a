"""Writes that can wait: status before events, and both behind binds."""

import asyncio
import logging
import math
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

from cache import faults
from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_WORKERS = 8
_TRICKLE = 0.125  # seconds between two writes while binds are queued, so that status is late but never starved
_MOST_EVENTS = 50_000
_EVENT_TRIES = 4
_BACKOFF = Backoff(0.2, 60)
_COMPLAIN_EVERY = 60.0

Write = Callable[[], Awaitable[None]]


class Outbox:
    def __init__(self, *, binds_queued: Callable[[], object]) -> None:
        self._binds_queued = binds_queued
        self._statuses: dict[Hashable, Write] = {}
        self._events = OrderedDict[Hashable, Write]()
        queue = partial(WorkQueue[Hashable], workers=_WORKERS, backoff=_BACKOFF, stage="reporting")
        self._status_queue = queue(self._send_status, pace=self._status_pace)
        self._event_queue = queue(self._send_event, pace=self._event_pace)
        self._complained_at = -_COMPLAIN_EVERY
        self.errors = self.dropped = 0

    def __len__(self) -> int:
        return len(self._statuses) + len(self._events)

    def post_status(self, key: Hashable, write: Write) -> None:
        """Queue a write that reads the state when its turn comes, so that changes meanwhile cost one write or none."""
        self._statuses[key] = write
        self._status_queue.add(key)

    def post_event(self, key: Hashable, write: Write) -> None:
        self._events[key] = write
        self._event_queue.add(key)
        if len(self._events) > _MOST_EVENTS:
            self._event_queue.discard(self._events.popitem(last=False)[0])
            self.dropped += 1

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._status_queue.run(), name="statuses")
            await self._event_queue.run()

    def _status_pace(self) -> float:
        return _TRICKLE if self._binds_queued() else 0

    def _event_pace(self) -> float:
        # An event costs the API server as much as a bind, so events wait while there is room to keep them.
        waits = self._status_queue.waiting or (self._binds_queued() and len(self._events) < _MOST_EVENTS // 2)
        return math.inf if waits else self._status_pace()

    async def _send_status(self, key: Hashable) -> bool:
        error = await self._send(key, self._statuses[key])
        if (over := error is None or error.status == 404) and key not in self._status_queue:
            del self._statuses[key]
        if not self._status_queue.waiting:
            self._event_queue.notify()
        return over

    async def _send_event(self, key: Hashable) -> bool:
        error = await self._send(key, self._events[key]) if key in self._events else None
        if error and error.transient and self._event_queue.failures(key) + 1 < _EVENT_TRIES:
            return False
        self.dropped += error is not None and error.status != 409
        if key not in self._event_queue:
            self._events.pop(key, None)
        return True

    async def _send(self, key: Hashable, write: Write) -> ApiError | None:
        """Make the write, and return the error that it met, if any."""
        try:
            await write()
        except ApiError as error:
            self.errors += not error.stale
            if not error.stale and now() - self._complained_at >= _COMPLAIN_EVERY:
                self._complained_at = now()
                log.warning("could not write a status or an event", extra={"cause": str(error)})
            if error.transient:
                await asyncio.sleep(_BACKOFF.after(0))
            return error
        except Exception as error:
            faults.report("reporting", error, job=key if isinstance(key, str) else None)
        return None
