"""The JSON API, over any transport."""

import asyncio
from collections.abc import Mapping

from controlplane.cli.client.errors import NotFound, Refused, Unanswered, Unreachable
from controlplane.cli.client.transports import Cluster, Reply, Transport
from watchers.api import wire
from watchers.api.protocol import ApiError, Object
from watchers.backoff import Backoff

_PAGE = 1000
_BUSY, _BUSY_TRIES = (429, 503), 5
_FAILURES = {400: Unanswered, 401: Refused, 403: Refused, 404: NotFound, 413: Unanswered}


class Rouse:
    def __init__(self, transport: Transport, timeout: float, *, stand_in: bool = False) -> None:
        self.transport = transport
        self.stand_in = stand_in
        """Whether it is a dry run in this process, which starts nothing."""
        self.cluster: Cluster | None = None
        """The cluster in which it was found, unless its address was given."""
        self._timeout = timeout

    async def get(self, path: str, **query: str) -> Object:
        return await self._ask("GET", path, query, None)

    async def post(self, path: str, body: Object, **query: str) -> Object:
        return await self._ask("POST", path, query, body)

    async def list(self, path: str, *identity: str, **query: str) -> Object:
        """Return all pages as one.

        A row that has moved to a later page meanwhile is known by the fields in `identity`."""
        items: dict[object, Object] = {}
        tokens = {""}
        page = await self.get(path, limit=str(_PAGE), **query)
        while True:
            items |= {tuple(item.get(field) for field in identity): item for item in page.get("items") or ()}
            if (token := page.pop("continue", None) or "") in tokens:
                return page | {"items": [*items.values()], "total": len(items)}
            tokens.add(token)
            page = await self.get(path, limit=str(_PAGE), **query, **{"continue": token})

    async def send(self, method: str, target: str, body: bytes | None = None) -> Reply:
        try:
            async with asyncio.timeout(self._timeout):
                return await self.transport.send(method, target, body)
        except TimeoutError:
            raise Unreachable(f"{self.transport.name}: no answer in {self._timeout:g} s") from None
        except Unanswered as error:
            raise type(error)(f"{self.transport.name}: {error}") from None

    async def _ask(self, method: str, path: str, query: Mapping[str, str], body: Object | None) -> Object:
        try:
            target = wire.encode_target(f"/api/v1/{path}", {name: text for name, text in query.items() if text})
            data = None if body is None else wire.encode_body(body)
        except ApiError as error:
            raise Unanswered(error.message) from None
        reply = await self.send(method, target, data)
        for attempt in range(1, _BUSY_TRIES):
            asked = reply.headers.get("retry-after", "")
            pause = float(asked) if asked.isdecimal() else Backoff(cap=self._timeout).after(attempt)
            if reply.status not in _BUSY or pause * _BUSY_TRIES > self._timeout:
                break
            await asyncio.sleep(pause)
            reply = await self.send(method, target, data)
        return self._read(reply, path)

    def _read(self, reply: Reply, path: str) -> Object:
        try:
            answer = wire.decode(reply.body)
        except ValueError:
            answer = None
        if answer is None or (reply.status != 200 and "error" not in answer):
            guess = "is it a Rouse, and as new as this command?"
            raise Unreachable(
                f"{self.transport.name}: /api/v1/{path} gave {reply.status} and no usable answer; {guess}"
            )
        if reply.status == 200:
            return answer
        failure = _FAILURES.get(reply.status, Unreachable)
        about_the_question = failure in (Unanswered, NotFound) or reply.status == 403
        raise failure(str(answer["error"]) if about_the_question else f"{self.transport.name}: {answer['error']}")
