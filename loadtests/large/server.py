"""Serves the API server in memory over HTTP."""

import asyncio
from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress
from itertools import chain

import orjson
from aiohttp import web

from controlplane.simulator.apiserver.rest import ApiServer, Target
from loadtests.watches import EXPIRED, Watches
from watchers.api.protocol import JSON, ApiError, Kind, Object
from watchers.informers.sharing import Selection


class Server:
    def __init__(self, api: ApiServer, custom: Container[Kind], on_write: Callable[[Kind, Object], None]) -> None:
        """Of the kinds that are not built in, it serves those in `custom`."""
        self._api, self._custom, self._on_write, self._watches = api, custom, on_write, Watches(api)
        self.writes = Counter[str]()
        """By resource, or by subresource for binds."""

    def expire_watches(self) -> None:
        self._api.store.version += 1
        self._watches.compact()
        for listener in chain(*self._watches.listeners.values()):
            listener([EXPIRED])

    async def handle(self, request: web.Request) -> web.StreamResponse:
        kind, namespace, _, subresource = Target.of(request.path)
        if kind not in self._custom and not _is_built_in(kind):
            return _answer({"message": "not served"}, 404)
        self._watches.record(kind)
        if "watch" in request.query:
            return await self._watch(request, kind, Selection.of(namespace, request.query))
        body = orjson.loads(await request.read() or b"{}")
        try:
            reply = self._api.serve(request.method, request.path, body, request.query, request.content_type)
        except ApiError as error:
            return _answer({"message": error.message}, error.status)
        if request.method != "GET":
            self.writes[subresource if subresource == "binding" else kind.plural] += 1
            self._on_write(kind, reply)
        items = {"items": [_as_asked(request, obj) for obj in reply["items"]]} if "items" in reply else {}
        return _answer(reply | items)

    async def _watch(self, request: web.Request, kind: Kind, selection: Selection) -> web.StreamResponse:
        response, news = web.StreamResponse(headers={"Content-Type": JSON}), asyncio.Queue[list[Object]]()
        news.put_nowait(self._watches.since(kind, int(request.query["resourceVersion"])))
        self._watches.listeners[kind].append(news.put_nowait)
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                await response.prepare(request)
                while (events := await news.get()) != [EXPIRED]:
                    for event in (each for each in events if selection.shows(each["object"])):
                        shown = event | {"object": _as_asked(request, event["object"])}
                        await response.write(orjson.dumps(shown) + b"\n")
                await response.write(orjson.dumps(EXPIRED) + b"\n")
        self._watches.listeners[kind].remove(news.put_nowait)
        return response


def _is_built_in(kind: Kind) -> bool:
    group = kind.api_version.rpartition("/")[0]
    return kind.plural != "podgroups" and "." not in group.removesuffix(".k8s.io")


def _as_asked(request: web.Request, obj: Object) -> Object:
    return {"metadata": obj["metadata"]} if "PartialObjectMetadata" in request.headers.get("Accept", "") else obj


def _answer(body: Object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type=JSON)
