"""Brings a replica's pages to a browser on this machine, which never sees the caller's credentials."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from controlplane.cli.client.errors import Unanswered
from controlplane.cli.client.rouse import Rouse
from controlplane.runtime.listening import listening
from controlplane.runtime.settings import Address
from watchers.api import wire
from watchers.api.protocol import ApiError

_PASSED_ON = ("content-type", "content-security-policy", "x-content-type-options", "retry-after")
# The address contains the secret.
_HEADERS = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}


@asynccontextmanager
async def relay(rouse: Rouse, port: int) -> AsyncIterator[str]:
    """Serve the relay and yield its URL, which has a secret, since other users and any web page can reach the port."""
    secret = secrets.token_urlsafe(24)

    async def forward(request: web.Request) -> web.Response:
        if not secrets.compare_digest(request.match_info["secret"].encode(errors="replace"), secret.encode()):
            raise web.HTTPNotFound
        return await _forward(rouse, request.match_info["path"], dict(request.query))

    app = web.Application()
    app.router.add_get("/{secret}/{path:.*}", forward)
    async with listening(app, Address("127.0.0.1", port), "--port") as address:
        yield f"http://{address}/{secret}/"


async def _forward(rouse: Rouse, path: str, query: dict[str, str]) -> web.Response:
    try:
        # This refuses "..", which behind the service proxy would lead to the API server's own routes.
        reply = await rouse.send("GET", wire.encode_target(f"/{path}", query) if path else "/")
    except ApiError as error:
        return web.json_response({"error": error.message}, status=400, headers=_HEADERS)
    except Unanswered as error:
        return web.json_response({"error": str(error)}, status=502, headers=_HEADERS)
    headers = {name: reply.headers[name] for name in _PASSED_ON if name in reply.headers}
    return web.Response(status=reply.status, body=reply.body, headers=headers | _HEADERS)
