"""Serves TLS inside a WebSocket. The API server's proxy verifies no certificate, so its callers do that themselves."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from controlplane.server.web.splice import LARGEST_PIECE, splice


def add_tunnel(app: web.Application, inner: web.Application, tls: ssl.SSLContext) -> None:
    """Give `app` the route /tunnel to `inner`, whose callers have no address and so are never on loopback."""
    runner = web.AppRunner(inner, access_log=None, shutdown_timeout=0.2)

    async def run_inner(_: web.Application) -> AsyncIterator[None]:
        await runner.setup()
        yield
        await runner.cleanup()

    async def tunnel(request: web.Request) -> web.WebSocketResponse:
        assert runner.server
        messages = web.WebSocketResponse(max_msg_size=2 * LARGEST_PIECE, compress=False)
        await messages.prepare(request)
        near, far = socket.socketpair()
        incoming = (each.data async for each in messages if each.type is web.WSMsgType.BINARY)
        accept = asyncio.get_running_loop().connect_accepted_socket(runner.server, far, ssl=tls)
        # A failed handshake is the caller's to report.
        await asyncio.gather(accept, splice(near, incoming, messages.send_bytes), return_exceptions=True)
        return messages

    app.cleanup_ctx.append(run_inner)
    app.router.add_get("/tunnel", tunnel)
