"""Joins a socket to a stream of messages, for both ends of a tunnel."""

import asyncio
import socket
from collections.abc import AsyncIterable, Awaitable, Callable

LARGEST_PIECE = 1 << 16


async def splice(end: socket.socket, incoming: AsyncIterable[bytes], send: Callable[[bytes], Awaitable[None]]) -> None:
    """Copy both ways until either way ends, and then close the socket."""
    reader, writer = await asyncio.open_connection(sock=end)

    async def inward() -> None:
        async for piece in incoming:
            writer.write(piece)
            await writer.drain()

    async def outward() -> None:
        while piece := await reader.read(LARGEST_PIECE):
            await send(piece)

    ways = asyncio.create_task(inward()), asyncio.create_task(outward())
    try:
        await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for way in ways:
            way.cancel()
        ends = await asyncio.gather(*ways, return_exceptions=True)
        writer.close()
    for each in ends:
        if isinstance(each, Exception) and not isinstance(each, ConnectionError):
            raise each
