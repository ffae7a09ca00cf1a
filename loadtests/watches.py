"""Keeps the changes in an API server in memory, so that watches can be served from any version."""

import bisect
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from controlplane.simulator.apiserver.rest import ApiServer
from controlplane.simulator.apiserver.store import merged
from watchers.api.protocol import Kind, Object

EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


class Watches:
    """Unlike kube-apiserver's, these have no event for an object that leaves a selector."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._events: dict[Kind, list[tuple[int, Object]]] = {}
        self.listeners = defaultdict[Kind, list[Callable[[list[Object]], None]]](list)
        """Each gets the events of its kind as they happen."""

    def record(self, kind: Kind) -> None:
        """Keep this kind's changes from now on."""
        if kind not in self._events:
            self._events[kind] = []
            self._server.store.listen(kind, partial(self._changed, kind))

    def since(self, kind: Kind, version: int) -> list[Object]:
        events = self._events[kind]
        if version < self._server.compacted_at:
            return [EXPIRED]
        return [event for _, event in events[bisect.bisect(events, version, key=lambda each: each[0]) :]]

    def compact(self) -> None:
        self._server.compacted_at = self._server.store.version
        for events in self._events.values():
            events.clear()

    def _changed(self, kind: Kind, old: Object | None, new: Object | None) -> None:
        version = self._server.store.version
        obj = new or merged(old or {}, {"metadata": {"resourceVersion": str(version)}})
        event = {"type": "DELETED" if new is None else "MODIFIED" if old else "ADDED", "object": obj}
        self._events[kind].append((version, event))
        for listener in self.listeners[kind]:
            listener([event])
