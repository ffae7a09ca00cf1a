"""Transports through the API server. Each runs TLS inside a WebSocket, so only a verified replica sees the token."""

import asyncio
import http.client
import io
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

import aiohttp

from controlplane.cli.client.errors import Refused, Unanswered, Unreachable
from controlplane.cli.client.installation import Installation
from controlplane.cli.client.transports import SERVICES, Reply, connection_errors, exchange
from controlplane.server.web.splice import splice
from watchers.api import wire
from watchers.api.kinds import PODS
from watchers.api.protocol import JSON

PORT_NAME = "https"
_DATA, _PORT_BYTES = b"\0", 2

Messages = aiohttp.ClientWebSocketResponse[bool]


class _Tunnel(ABC):
    """A transport that opens no local port, since the machine's other users could use that too."""

    _protocols: tuple[str, ...] = ()
    _prefix = b""

    def __init__(self, installation: Installation, name: str, target: str) -> None:
        self.name, self._target = name, target
        self._installation, self._cluster = installation, installation.cluster

    @abstractmethod
    def _incoming(self, messages: Messages) -> AsyncIterator[bytes]:
        """Return what the replica sends."""

    @abstractmethod
    async def _failure(self, status: int) -> Unanswered:
        """Return why the API server opened no WebSocket."""

    async def send(self, method: str, target: str, body: bytes | None) -> Reply:
        address = await self._cluster.addressed(self._target, {})
        with connection_errors():
            try:
                messages = await self._cluster.session.ws_connect(protocols=self._protocols, **address)
            except aiohttp.WSServerHandshakeError as error:
                raise await self._failure(error.status) from None
            async with messages:
                tls, token = await self._installation.trust(), await self._installation.token()
                # HTTP/1.0, so that the answer is never in chunks.
                head = f"{method} {target} HTTP/1.0\r\nHost: rouse\r\nX-Rouse-Token: {token}\r\n"
                if body is not None:
                    head += f"Content-Type: {JSON}\r\nContent-Length: {len(body)}\r\n"
                return await self._through(messages, tls, f"{head}\r\n".encode() + (body or b""))

    async def _through(self, messages: Messages, tls: ssl.SSLContext, request: bytes) -> Reply:
        near, far = socket.socketpair()
        copying = splice(far, self._incoming(messages), lambda piece: messages.send_bytes(self._prefix + piece))
        reply, broken = await asyncio.gather(_ask(near, tls, request), copying, return_exceptions=True)
        if isinstance(reply, BaseException):
            raise broken or reply
        return reply


class ServiceProxy(_Tunnel):
    def __init__(self, installation: Installation, service: str) -> None:
        target = f"{SERVICES.path(installation.namespace)}/https:{service}:{PORT_NAME}/proxy/tunnel"
        super().__init__(installation, f"Service {installation.namespace}/{service}", target)

    def _incoming(self, messages: Messages) -> AsyncIterator[bytes]:
        return (each.data async for each in messages if each.type is aiohttp.WSMsgType.BINARY)

    async def _failure(self, status: int) -> Unanswered:
        # aiohttp drops the body of a refused upgrade, and that has the cause.
        reply = await exchange(self._cluster.session, "GET", None, **await self._cluster.addressed(self._target, {}))
        failure = Refused if status in (401, 403) else Unreachable
        return failure(f"the API server answered {wire.refusal(reply.status, reply.body, None)}")


class PortForward(_Tunnel):
    """Each message starts with its channel's number, and each channel starts with the port's."""

    _protocols, _prefix = ("v4.channel.k8s.io",), _DATA

    def __init__(self, installation: Installation, pod: str, port: int) -> None:
        target = f"{PODS.path(installation.namespace, pod)}/portforward?ports={port}"
        super().__init__(installation, f"pod {installation.namespace}/{pod}", target)

    async def _incoming(self, messages: Messages) -> AsyncIterator[bytes]:
        begun = set()
        async for message in messages:
            if message.type is aiohttp.WSMsgType.BINARY:
                channel = message.data[:1]
                piece = message.data[1 if channel in begun else 1 + _PORT_BYTES :]
                begun.add(channel)
                if channel == _DATA:
                    yield piece
                elif piece:
                    raise Unreachable(piece.decode(errors="replace"))

    async def _failure(self, status: int) -> Unanswered:
        if status in (401, 403):
            return Refused("you may not forward its ports")
        return Unreachable(f"the API server answered the port-forward with {status}")


async def _ask(end: socket.socket, tls: ssl.SSLContext, request: bytes) -> Reply:
    reader, writer = await asyncio.open_connection(sock=end, ssl=tls, server_hostname="")
    try:
        writer.write(request)
        lines = io.BytesIO(await reader.readuntil(b"\r\n\r\n"))
        status = int(lines.readline().split()[1])
        headers = {name.lower(): value for name, value in http.client.parse_headers(lines).items()}
        return Reply(status, headers, await reader.readexactly(int(headers.get("content-length", 0))))
    except asyncio.IncompleteReadError:
        raise Unreachable("the connection ended before the answer") from None
    finally:
        writer.transport.abort()
