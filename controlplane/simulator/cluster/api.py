"""The requests that a replica sends, answered from the store."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import orjson

from controlplane.kube.writers.timestamps import stamp
from controlplane.runtime.pulse import wall
from controlplane.simulator.cluster.store import Name, merged, name_of, with_conditions
from watchers.api.kinds import EVENTS
from watchers.api.protocol import JSON, STRATEGIC_PATCH, ApiError, Kind, Object

if TYPE_CHECKING:
    from controlplane.simulator.cluster.server import MemoryServer


class MemoryApi:
    """Lists are empty and watches are silent, since the store hands its objects to the sinks itself."""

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
        kind, name, part = _route(path)
        given, store = _copy(body or {}), self.server.store
        if kind == EVENTS:
            self.on_event(given)
            return given
        if method == "GET" and not name[1]:
            return {"metadata": {"resourceVersion": str(store.version)}, "items": []}
        if method == "POST" and not name[1]:
            if store.get(kind, name_of(given)):
                raise ApiError(409, "it exists already")
            return self.server.create(kind, given)
        if (old := store.get(kind, name)) is None:
            raise ApiError(404, "it does not exist")
        guard = given.get("preconditions") or given.get("metadata") or {}
        if any(guard.get(key) not in (None, old["metadata"][key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, "it has changed")
        if method == "GET":
            return _copy(old)
        if method == "DELETE":
            self.server.delete(kind, name)
            return store.get(kind, name) or old
        new = given if method == "PUT" else merged(old, _patch(old, given, part, content_type))
        return old if new == old else store.put(kind, new)

    async def stream(
        self, path: str, query: Mapping[str, str], *, idle_timeout: float, metadata_only: bool = False
    ) -> AsyncGenerator[list[Object], None]:
        yield []
        await asyncio.Event().wait()


def _patch(old: Object, given: Object, part: str, content_type: str) -> Object:
    if part == "binding":
        if old["spec"].get("nodeName"):
            raise ApiError(409, "it is bound already")
        bound = {"type": "PodScheduled", "status": "True", "reason": "", "message": ""}
        conditions = with_conditions(old, bound | {"lastTransitionTime": stamp(wall())})
        spec = {"nodeName": given["target"]["name"]}
        return {"metadata": given["metadata"], "spec": spec, "status": {"conditions": conditions}}
    if content_type == STRATEGIC_PATCH and "conditions" in given.get("status", ()):
        given["status"]["conditions"] = with_conditions(old, *given["status"]["conditions"])
    return given


def _route(path: str) -> tuple[Kind, Name, str]:
    _, root, *parts = path.split("/")
    length = 1 if root == "api" else 2
    api_version, parts = "/".join(parts[:length]), parts[length:]
    if parts[:1] != ["namespaces"] or len(parts) < 3:
        parts = ["", "", *parts]
    _, namespace, plural, name, part = [*parts, "", "", ""][:5]
    return Kind(api_version, plural), (namespace, unquote(name)), part


def _copy(value: Any) -> Object:
    copy: Object = orjson.loads(orjson.dumps(value))
    return copy
