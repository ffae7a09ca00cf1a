"""Connects a replica to the API server in memory, with no network and no delay."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import orjson

from controlplane.simulator.apiserver.rest import Target
from controlplane.simulator.apiserver.store import Store
from watchers.api.kinds import EVENTS, PODS
from watchers.api.protocol import JSON, Kind, Object
from watchers.informers.informer import Informer, Sink
from watchers.informers.sharing import Selection, sinks_of

if TYPE_CHECKING:
    from controlplane.simulator.cluster.server import MemoryServer


class MemoryApi:
    """Lists are empty and watches are silent, since `connect` hands the objects to the sinks."""

    server: "MemoryServer"
    """Set once the replica exists, and before it runs."""

    def __init__(self) -> None:
        self.on_event: Callable[[Object], None] = lambda _: None

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float = 30,
        metadata_only: bool = False,
    ) -> Object:
        given = _copy(body or {})
        if Target.of(path).kind == EVENTS:
            self.on_event(given)
            return given
        reply = self.server.serve(method, path, given, query, content_type)
        return _copy(reply) if method == "GET" else reply

    async def stream(
        self, path: str, query: Mapping[str, str], *, idle_timeout: float, metadata_only: bool = False
    ) -> AsyncGenerator[list[Object], None]:
        yield []
        await asyncio.Event().wait()


def connect(store: Store, informers: Iterable[Informer]) -> None:
    """Hand each change in the store at once to the sinks that a watch would show it to."""
    for informer in informers:
        for sink, selection in sinks_of(informer):
            # Those that select by other fields look for other processes, and there are none.
            if all(path == "metadata.namespace" for path, _ in selection.fields):
                store.listen(informer.kind, partial(_show, store, informer.kind, sink, selection))


def _show(store: Store, kind: Kind, sink: Sink, selection: Selection, old: Object | None, new: Object | None) -> None:
    if new and selection.shows(new):
        sink.put(new)
    elif old and selection.shows(old):
        sink.remove(sink.key(old))
    if kind != PODS:  # That would only drop the reservations of pods that are yet to be seen.
        sink.reached(store.version)


def _copy(value: Any) -> Object:
    copy: Object = orjson.loads(orjson.dumps(value))
    return copy
