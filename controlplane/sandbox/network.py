"""Loopback ports for the sandbox's servers, and plain requests to their probes."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp

LOOPBACK = "127.0.0.1"


@contextmanager
def reserved_port() -> Iterator[int]:
    """Reserve a loopback port that the kernel gives to nobody else, even while its server is down for a restart."""
    with socket.socket() as holder:
        # A socket that never listens shares its port with a server that sets this option too, as all of ours do.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        yield holder.getsockname()[1]


async def get(url: str, trust: ssl.SSLContext | None = None) -> tuple[int, str]:
    """Return the status and the text of the answer, or 0 and the reason why none came."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
            session.get(url, ssl=trust or True) as response,
        ):
            return response.status, await response.text()
    except (aiohttp.ClientError, TimeoutError) as error:
        return 0, repr(error)
