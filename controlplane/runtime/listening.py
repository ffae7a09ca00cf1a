"""Serves an application on an address, for each of Rouse's servers."""

import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from controlplane.runtime.errors import UserError
from controlplane.runtime.settings import Address


@asynccontextmanager
async def listening(
    app: web.Application, address: Address, setting: str, *, tls: ssl.SSLContext | None = None, grace: float = 0.2
) -> AsyncIterator[Address]:
    """Serve the application, and yield its address with the port that it got.

    An error names `setting`. On exit, requests have `grace` seconds to finish."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=grace)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port, ssl_context=tls).start()
        except OSError as error:
            # The event loop's own text repeats the address.
            plain = error.errno and not isinstance(error, socket.gaierror) and os.strerror(error.errno)
            raise UserError(f"{setting}: cannot listen on {address}: {plain or error.strerror or error}") from error
        yield address._replace(port=runner.addresses[0][1])
    finally:
        await runner.cleanup()
