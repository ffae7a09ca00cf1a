"""Serves a store as the Kubernetes API does, but with no validation, defaults or events for leaving a selector."""

import asyncio
import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress

import orjson
from aiohttp import web

from loadtests.large.store import Store, merged, selector
from watchers.api.protocol import JSON, ApiError, Kind, Object

_EVENTS_AT_ONCE = 200
_EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}


class Server:
    def __init__(self, store: Store, custom: Container[Kind], on_write: Callable[[Kind, Object], None]) -> None:
        """Of the kinds that are not built in, it serves those in `custom`."""
        self._store, self._custom, self._on_write = store, custom, on_write
        self._pages: dict[str, tuple[list[Object], int, int]] = {}
        self._tokens = itertools.count()
        self.writes = Counter[str]()
        """By resource, or by subresource for binds."""
        self.misunderstood: set[str] = set()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            kind, namespace, name, part = _route(request.path)
            if kind not in self._custom and not _is_built_in(kind):
                raise ApiError(404, "not served")
            if request.method != "GET":
                self.writes[part if part == "binding" else kind.plural] += 1
                body = orjson.loads(await request.read() or b"{}")
                return _answer(self._write(request.method, kind, namespace, name, part, body))
            if name:
                return _answer(self._existing(kind, namespace, name))
            serve = self._watch if "watch" in request.query else self._list
            return await serve(request, kind, selector(namespace, request.query))
        except ApiError as error:
            if error.status == 400:
                self.misunderstood.add(error.message)
            return _answer({"message": error.message}, error.status)

    def _existing(self, kind: Kind, namespace: str, name: str) -> Object:
        if not (obj := self._store.get(kind, namespace, name)):
            raise ApiError(404, "not found")
        return obj

    def _write(self, method: str, kind: Kind, namespace: str, name: str, part: str, body: Object) -> Object:
        if kind.plural == "events":
            return body
        if not name:
            written = self._store.create(kind, merged(body, {"metadata": {"namespace": namespace or None}}))
        else:
            old = self._existing(kind, namespace, name)
            guard = body.get("preconditions") or body.get("metadata") or {}
            if any(guard.get(field) not in (None, old["metadata"][field]) for field in ("uid", "resourceVersion")):
                raise ApiError(409, "the object has been modified")
            if method == "DELETE":
                self._store.remove(kind, old)
                return old
            new = _changed(method, part, old, body)
            written = old if new == old else self._store.put(kind, new)
        self._on_write(kind, written)
        return written

    async def _list(self, request: web.Request, kind: Kind, selects: Callable[[Object], bool]) -> web.StreamResponse:
        if token := request.query.get("continue"):
            if token not in self._pages:
                raise ApiError(410, "the continue token has expired")
            items, first, version = self._pages.pop(token)
        else:
            items = list(filter(selects, self._store.shelves[kind].objects.values()))
            first, version = 0, self._store.version
        end, metadata = first + int(request.query.get("limit", len(items))), {"resourceVersion": str(version)}
        if end < len(items):
            metadata["continue"] = str(next(self._tokens))
            self._pages[metadata["continue"]] = items, end, version
        return _answer({"metadata": metadata, "items": [_as_asked(request, obj) for obj in items[first:end]]})

    async def _watch(self, request: web.Request, kind: Kind, selects: Callable[[Object], bool]) -> web.StreamResponse:
        shelf, version = self._store.shelves[kind], int(request.query["resourceVersion"])
        response = web.StreamResponse(headers={"Content-Type": JSON})
        ends = asyncio.get_running_loop().time() + int(request.query["timeoutSeconds"])
        with suppress(TimeoutError, ConnectionError):
            await response.prepare(request)
            while version >= self._store.oldest:
                first = bisect.bisect(shelf.history, version, key=lambda change: change.version)
                if not (changes := shelf.history[first : first + _EVENTS_AT_ONCE]):
                    async with asyncio.timeout_at(ends):
                        await shelf.news.wait()
                    continue
                version = changes[-1].version
                events = [{"type": how, "object": _as_asked(request, obj)} for _, how, obj in changes if selects(obj)]
                if events:
                    await response.write(b"".join(orjson.dumps(event) + b"\n" for event in events))
            await response.write(orjson.dumps(_EXPIRED) + b"\n")
        return response


def _changed(method: str, part: str, old: Object, body: Object) -> Object:
    match method, part:
        case "POST", "binding":
            scheduled = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
            place = {"nodeName": body["target"]["name"]}
            return merged(old, {"metadata": body["metadata"], "spec": place, "status": scheduled})
        case "PATCH", "" | "status":
            return merged(old, body)
        case "PUT", "status":
            return old | {"status": body["status"]}
        case "PUT", "":
            stamps = {
                name: old["metadata"].get(name) for name in ("namespace", "uid", "generation", "creationTimestamp")
            }
            return merged(body, {"metadata": stamps}) | {"status": old.get("status", {})}
    raise ApiError(400, f"the replay does not know a {method} of {part}")


def _route(path: str) -> tuple[Kind, str, str, str]:
    """The kind, the namespace, the name and the subresource."""
    words, root = path.split("/"), 3 if path.startswith("/api/") else 4
    parts = words[root:]
    namespace, parts = (parts[1], parts[2:]) if len(parts) > 2 and parts[0] == "namespaces" else ("", parts)
    plural, name, part = [*parts, "", "", ""][:3]
    return Kind("/".join(words[2:root]), plural), namespace, name, part


def _is_built_in(kind: Kind) -> bool:
    group = kind.api_version.rpartition("/")[0]
    return kind.plural != "podgroups" and "." not in group.removesuffix(".k8s.io")


def _as_asked(request: web.Request, obj: Object) -> Object:
    return {"metadata": obj["metadata"]} if "PartialObjectMetadata" in request.headers.get("Accept", "") else obj


def _answer(body: Object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type=JSON)
