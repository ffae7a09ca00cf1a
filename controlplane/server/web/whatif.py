"""The what-if route, and the limits that keep it from costing the scheduler anything much."""

import asyncio
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from controlplane.insight.sight import Sight
from controlplane.replica import Replica
from controlplane.runtime.forked import run_in_child
from controlplane.server.web.access import Authorizer, Caller
from controlplane.server.web.limits import Rate, RefusedError
from controlplane.server.web.paging import checked_namespace, parameter
from watchers.parsing import count_marks

LARGEST_BODY, MOST_OBJECTS, MOST_VALUES = 1 << 20, 1000, 100_000
_SECONDS, _SECONDS_TO_SEND = 20, 10
_MOST_UNDER_WAY = 4


class WhatIf:
    def __init__(self, replica: Replica, access: Authorizer) -> None:
        self._replica, self._access = replica, access
        self._each, self._all = Rate("what-ifs from you", 10, 2), Rate("what-ifs from all callers", 30, 0.5)
        self._turn = asyncio.Lock()
        """One at a time, so that `why` always has a process left."""
        self._under_way = 0

    async def answer(self, request: web.Request, caller: Caller) -> dict[str, Any]:
        # No form and no script of another site can send this type without asking first.
        if request.content_type != "application/json":
            raise RefusedError(400, "Content-Type: must be application/json")
        namespace = checked_namespace(parameter(request, "namespace") or "default")
        self._each.spend(caller.name)
        (objects, removed, user), existing = await _question(request), self._replica.state.affinity.namespaces
        user = user or (caller.name if caller.subject else "")
        named = {checked_namespace(each) for obj in objects if (each := obj["metadata"].get("namespace"))}
        sight = await self._access.sight(caller, [*existing, namespace, *named], existing)
        if hidden := sorted(each for each in {namespace, *named} if not sight.sees(each)):
            raise RefusedError(403, f"{caller.name} may not list pods in namespace {hidden[0]}")
        if self._under_way >= _MOST_UNDER_WAY:
            raise RefusedError(429, "too many what-ifs are under way", 2)
        self._all.spend()
        self._under_way += 1
        try:
            async with self._turn:
                self._replica.forecaster.catch_up()
                answer: dict[str, Any] = await run_in_child(
                    partial(self._try, objects, namespace, sight, removed, user), _SECONDS
                )
        finally:
            self._under_way -= 1
        return answer

    def _try(self, objects: list[Any], namespace: str, sight: Sight, removed: list[str], user: str) -> dict[str, Any]:
        from controlplane.insight.whatif import what_if  # Slow to import, so only the child does.

        return what_if(self._replica, objects, namespace, sight, removed, user)


async def _question(request: web.Request) -> tuple[list[Any], list[str], str]:
    """Return the objects to apply, the names of the nodes to remove, and the user who would apply them."""
    try:
        async with asyncio.timeout(_SECONDS_TO_SEND):
            content = await request.read()
        if count_marks(content) > MOST_VALUES:
            raise RefusedError(413, f"the body has more than {MOST_VALUES:,} values, counted by commas and brackets")
        body = orjson.loads(content)
    except web.HTTPRequestEntityTooLarge:
        raise RefusedError(413, f"the body is larger than {LARGEST_BODY >> 20} MiB") from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise RefusedError(400, f"the body did not arrive whole within {_SECONDS_TO_SEND} s") from None
    except ValueError as error:
        raise RefusedError(400, f"the body is not JSON: {error}") from None
    body = body if isinstance(body, dict) else {}
    objects, removed = body.get("objects", []), body.get("removeNodes", [])
    if not (isinstance(removed, list) and all(isinstance(each, str) for each in removed)):
        raise RefusedError(400, "removeNodes: must be a list of names")
    if not isinstance(user := body.get("user", ""), str):
        raise RefusedError(400, "user: must be a name")
    if not (isinstance(objects, list) and (objects or removed)):
        raise RefusedError(400, "objects: must be a list of at least one manifest")
    if len(objects) > MOST_OBJECTS:
        raise RefusedError(413, f"objects: has {len(objects)} entries, and {MOST_OBJECTS} are the most")
    for index, obj in enumerate(objects):
        if not (isinstance(obj, dict) and isinstance(obj.get("metadata"), dict)):
            raise RefusedError(400, f"objects[{index}]: is not an object with metadata")
    return objects, list(dict.fromkeys(removed)), user
