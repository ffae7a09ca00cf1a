"""Turns the stream of moments into spans. What is costly is left to the sender's thread."""

import asyncio
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from cache.backlog.job_events import JobEvent, Moment
from cache.model.gang import JobKey
from cache.state.cluster import ClusterState
from controlplane.telemetry.identity import Identity, identify
from controlplane.telemetry.sender import Sender
from controlplane.telemetry.story import Story
from controlplane.telemetry.timelines import Timelines

MOST_MOMENTS = 200
"""Past this, a job's further rejections and wakes get no spans."""
_REPEATING = JobEvent.REJECTED, JobEvent.WOKEN, JobEvent.PASSED, JobEvent.HELD, JobEvent.DEFERRED, JobEvent.ABORTED
_JOBS_AT_ONCE, _PAUSE, _MOST_BEHIND = 50, 0.05, 200_000


class SpanRecord(NamedTuple):
    """One span. It ends at its moment, and covers the time since the one before."""

    identity: Identity
    queue: str
    began: float
    moment: Moment
    waited: float = 0


class Tracer:
    def __init__(self, state: ClusterState, timelines: Timelines, sender: Sender[SpanRecord]) -> None:
        self._state, self._timelines, self._sender = state, timelines, sender
        self._untold, self._behind = deque[Collection[JobKey]](), 0
        self._work = asyncio.Event()
        timelines.listeners.append(self._hear)
        timelines.on_untold = self._note

    async def run(self) -> None:
        """Add each class's rejection to the traces of its untried jobs, at a pace that spares scheduling."""
        while await self._work.wait():
            await asyncio.sleep(_PAUSE)
            self._work.clear()
            while self._untold:
                for key in self._untold.popleft():
                    self._timelines.catch_up(key)
                    self._behind -= 1
                    if self._behind % _JOBS_AT_ONCE == 0:
                        await asyncio.sleep(_PAUSE)
                    while self._sender.crowded:
                        await asyncio.sleep(20 * _PAUSE)

    def _note(self, keys: Collection[JobKey]) -> None:
        if self._behind < _MOST_BEHIND:  # Any others catch up when they leave their class.
            self._untold.append(keys)
            self._behind += len(keys)
            self._work.set()

    def _hear(self, story: Story, moment: Moment) -> None:
        # A plan is where the span of its bind or admission begins.
        if moment.event is JobEvent.PLANNED or (story.count > MOST_MOMENTS and moment.event in _REPEATING):
            return
        identity = story.identity
        if identity is None or not (isinstance(story.key, str) or moment.event is JobEvent.REMOVED):
            identity = self._introduce(story)
        began = story.moments[-1].time if story.moments else story.waits_since
        waited = moment.time - story.waits_since if moment.event in (JobEvent.BOUND, JobEvent.ADMITTED) else 0
        self._sender.put(SpanRecord(identity, story.queue, min(began, moment.time), moment, waited))

    def _introduce(self, story: Story) -> Identity:
        """Send the job's root span.

        Each replica that answers for a job sends the same root span, since none can know that another has."""
        known, identity = story.identity, identify(self._state, story.key, story.record)
        if known and known.seed == identity.seed:
            return known
        story.identity = identity
        if identity.leads:
            self._sender.put(
                SpanRecord(identity, story.queue, identity.created, Moment(identity.created, JobEvent.CREATED))
            )
        if known:  # A gang whose group came after its pods moves to that group's trace.
            for began, moment in zip(
                (story.waits_since, *(m.time for m in story.moments)), story.moments, strict=False
            ):
                if moment.event is not JobEvent.PLANNED:
                    self._sender.put(SpanRecord(identity, story.queue, min(began, moment.time), moment))
        return identity
