"""A port-forward through the API server. The replica sees a caller on loopback, so no token is needed."""

import http.client
import io

import aiohttp

from controlplane.client.errors import Refused, Unreachable
from controlplane.client.routes import Cluster, Reply, connection_errors
from watchers.api.kinds import PODS
from watchers.api.protocol import JSON

# Each message starts with its channel's number, and each channel starts with the port's.
_PROTOCOL = "v4.channel.k8s.io"
_DATA, _PORT_BYTES = 0, 2


class PortForward:
    """It opens no local port, which the machine's other users could use too."""

    def __init__(self, cluster: Cluster, namespace: str, pod: str, port: int) -> None:
        self.name = f"pod {namespace}/{pod}"
        self._cluster, self._port = cluster, port
        self._target = f"{PODS.path(namespace, pod)}/portforward?ports={port}"

    async def send(self, method: str, target: str, body: bytes | None) -> Reply:
        # HTTP/1.0, so that the answer is never in chunks.
        head = f"{method} {target} HTTP/1.0\r\nHost: localhost:{self._port}\r\n"
        if body is not None:
            head += f"Content-Type: {JSON}\r\nContent-Length: {len(body)}\r\n"
        request = await self._cluster.addressed(self._target, {})
        with connection_errors():
            try:
                async with self._cluster.session.ws_connect(protocols=[_PROTOCOL], **request) as socket:
                    await socket.send_bytes(bytes([_DATA]) + f"{head}\r\n".encode() + (body or b""))
                    return await _read(socket)
            except aiohttp.WSServerHandshakeError as error:
                if error.status in (401, 403):
                    raise Refused("you may not forward its ports") from None
                raise Unreachable(f"the API server answered the port-forward with {error.status}") from None


async def _read(socket: aiohttp.ClientWebSocketResponse[bool]) -> Reply:
    data, errors = bytearray(), bytearray()
    head: Reply | None = None
    length = None
    async for message in socket:
        if message.type is aiohttp.WSMsgType.BINARY and message.data:
            (data if message.data[0] == _DATA else errors).extend(message.data[1:])
        if head is None and (end := data.find(b"\r\n\r\n", _PORT_BYTES)) >= 0:
            head, length = _parse_head(bytes(data[_PORT_BYTES : end + 4]))
            del data[: end + 4]
        if head and length is not None and len(data) >= length:
            break
    if errors[_PORT_BYTES:] or head is None or len(data) < (length or 0):
        raise Unreachable(errors[_PORT_BYTES:].decode(errors="replace") or "the port-forward ended before the answer")
    return head._replace(body=bytes(data))


def _parse_head(head: bytes) -> tuple[Reply, int | None]:
    lines = io.BytesIO(head)
    try:
        status = int(lines.readline().split()[1])
        headers = {name.lower(): value for name, value in http.client.parse_headers(lines).items()}
        return Reply(status, headers, b""), int(headers["content-length"]) if "content-length" in headers else None
    except (ValueError, IndexError, http.client.HTTPException):
        raise Unreachable("the forwarded port does not speak HTTP") from None
