"""Finds the optional kinds that keep failing while the API server works, so that Rouse can go on without them."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from cache.state.cluster import ClusterState
from watchers.informers.dependents import describe
from watchers.informers.informer import Informer

log = logging.getLogger(__name__)

_INTERVAL = 1.0
_PATIENCE = 5
"""Intervals. It is longer than an informer's back-off, so that the end of an outage marks no kind."""


class Availability:
    def __init__(
        self,
        state: ClusterState,
        essential: Sequence[Informer],
        optional: Sequence[Informer],
        changed: Callable[[], None],
    ) -> None:
        self._state, self._essential, self._optional, self._changed = state, essential, optional, changed
        self._failing_for: dict[Informer, int] = {}
        self._failed = asyncio.Event()
        for informer in optional:
            informer.on_failure = self._failed.set

    async def run(self) -> None:
        while await self._failed.wait():
            await asyncio.sleep(_INTERVAL)
            self._count()
            self._publish()
            if not self._failing_for:
                self._failed.clear()

    def _count(self) -> None:
        server_works = not any(each.problem for each in self._essential)
        for informer in self._optional:
            count = self._failing_for.pop(informer, 0)
            if count >= _PATIENCE and not informer.current:
                self._failing_for[informer] = count
            elif informer.problem:
                self._failing_for[informer] = count + 1 if server_works else 0

    def _publish(self) -> None:
        known = self._state.unreadable.kinds
        kinds = {
            str(each.kind): describe(self._state, each.kind, each.failure)
            for each, count in self._failing_for.items()
            if count >= _PATIENCE and each.failure
        }
        if kinds.keys() == known.keys():
            return
        for name in kinds.keys() - known.keys():
            log.error("work that needs an unreadable kind waits", extra={"kind": name, "cause": kinds[name].message})
        self._state.unreadable.put({name: known.get(name, kind) for name, kind in kinds.items()})
        for informer in self._optional:
            informer.excuse(str(informer.kind) in kinds)
        self._changed()
