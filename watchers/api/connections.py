"""Requests over kept connections, where no proxy is in the way. aiohttp's client would double the CPU of a bind."""

import asyncio
import socket
import ssl
from collections import deque
from typing import NamedTuple, cast

from aiohappyeyeballs import start_connection
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from yarl import URL

CONNECT_TIMEOUT = 10.0
KEPT_FOR = 60.0
_NEXT_ADDRESS_AFTER = 0.25


class Answer(NamedTuple):
    status: int
    body: bytes
    retry_after: str | None


class _Connection(asyncio.Protocol):
    """Carries one request at a time."""

    def __init__(self) -> None:
        self.usable = True
        self.answered = False
        """Whether any of the latest answer has come."""
        self.idle_since = 0.0
        self._parser = HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None
        self._body: list[bytes] = []
        self._retry_after: str | None = None
        self._has_length = self._ends_with_connection = False

    def ask(self, request: bytes) -> asyncio.Future[Answer]:
        self._answer = answer = asyncio.get_running_loop().create_future()
        self.answered = False
        self._transport.write(request)
        return answer

    def close(self) -> None:
        self.usable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._answer is None:  # Nothing was asked, so it must not be taken for the next answer.
            self.close()
            return
        self.answered = True
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._fail(OSError(f"the answer is not HTTP: {error}"))
            self.close()

    def eof_received(self) -> None:
        self.usable = False

    def connection_lost(self, error: Exception | None) -> None:
        self.usable = False
        if self._ends_with_connection and error is None:
            self.on_message_complete()
        self._fail(ConnectionResetError(f"the connection was lost: {error or 'the server closed it'}"))
        del self._parser  # It refers back to the connection.

    def on_message_begin(self) -> None:
        self.usable &= self._answer is not None

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name in (b"content-length", b"transfer-encoding"):
            self._has_length = True
        elif name == b"retry-after":
            self._retry_after = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        self._ends_with_connection = not self._has_length

    def on_body(self, part: bytes) -> None:
        self._body.append(part)

    def on_message_complete(self) -> None:
        answer = Answer(self._parser.get_status_code(), b"".join(self._body), self._retry_after)
        self._body.clear()
        self._retry_after, self._has_length, self._ends_with_connection = None, False, False
        if answer.status < 200:
            return
        waiting, self._answer = self._answer, None
        self.usable &= self._parser.should_keep_alive()
        if waiting and not waiting.done():
            waiting.set_result(answer)

    def _fail(self, error: OSError) -> None:
        waiting, self._answer = self._answer, None
        if waiting and not waiting.done():
            waiting.set_exception(error)


class Connections:
    """A pool of connections to one server. It has no limit: a Lease's renewal must not wait behind hanging binds."""

    def __init__(self, server: str) -> None:
        self._url = url = URL(server)
        self._prefix, self._host = url.raw_path.rstrip("/"), url.host_port_subcomponent
        self._idle = deque[_Connection]()
        self._peer: tuple[ssl.SSLContext, str] | None = None
        self._sweep: asyncio.TimerHandle | None = None

    async def request(
        self, method: str, target: str, headers: dict[str, str], body: bytes, tls: ssl.SSLContext, server_name: str
    ) -> Answer:
        """Send a request and return its answer.

        Raises OSError if no answer comes. The target and the headers must hold no line breaks."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        length = "" if method == "GET" else f"Content-Length: {len(body)}\r\n"
        request = (
            f"{method} {self._prefix}{target} HTTP/1.1\r\nHost: {self._host}\r\n{lines}{length}\r\n".encode() + body
        )
        if (peer := (tls, server_name)) != self._peer:  # A new certificate needs new connections.
            self.close()
            self._peer = peer
        if kept := self._take():
            try:
                return await self._exchange(kept, request, peer)
            except ConnectionResetError:
                # The server may have closed it just then. A write sent twice could conflict with itself.
                if method != "GET" or kept.answered:
                    raise
        return await self._exchange(await self._connect(tls, server_name), request, peer)

    def close(self) -> None:
        """Close the idle connections now, and the others when they have their answers."""
        self._peer = None
        while self._idle:
            self._idle.pop().close()
        if self._sweep:
            self._sweep.cancel()
            self._sweep = None

    def _take(self) -> _Connection | None:
        while self._idle:
            if (connection := self._idle.pop()).usable:
                return connection
        return None

    async def _exchange(self, connection: _Connection, request: bytes, peer: tuple[ssl.SSLContext, str]) -> Answer:
        try:
            if not connection.usable:
                raise ConnectionResetError("the server closed the connection at once")
            answer = await connection.ask(request)
        except BaseException:
            connection.close()
            raise
        if connection.usable and peer == self._peer:
            loop = asyncio.get_running_loop()
            connection.idle_since = loop.time()
            self._idle.append(connection)
            self._sweep = self._sweep or loop.call_later(KEPT_FOR, self._close_stale)
        else:
            connection.close()
        return answer

    async def _connect(self, tls: ssl.SSLContext, server_name: str) -> _Connection:
        loop, url = asyncio.get_running_loop(), self._url
        secure = url.scheme == "https"
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                addresses = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
                sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_AFTER)
                name = (server_name or url.raw_host or "").rstrip(".") if secure else None
                _, connection = await loop.create_connection(
                    _Connection, sock=sock, ssl=tls if secure else None, server_hostname=name
                )
        except TimeoutError:
            raise OSError(f"cannot connect within {CONNECT_TIMEOUT:g} s") from None
        except OSError as error:
            raise OSError(f"cannot connect: {str(error) or type(error).__name__}") from None
        return connection

    def _close_stale(self) -> None:
        """Close the connections that have long been idle.

        A firewall may forget an idle connection without telling either end."""
        loop = asyncio.get_running_loop()
        while self._idle and self._idle[0].idle_since + KEPT_FOR <= loop.time() + 1:
            self._idle.popleft().close()
        self._sweep = loop.call_at(self._idle[0].idle_since + KEPT_FOR, self._close_stale) if self._idle else None
