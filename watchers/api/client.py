"""The Api over HTTP."""

import asyncio
import os
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import aiohttp
from yarl import URL

from watchers.api import wire
from watchers.api.access import Access, Keyring
from watchers.api.connections import CONNECT_TIMEOUT, KEPT_FOR, Connections
from watchers.api.credentials import CredentialSource, find_source
from watchers.api.protocol import JSON, ApiError, Object

_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
_METADATA_EVENTS = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"
_NO_ANSWER = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_T = TypeVar("_T")


@asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator["Client"]:
    """Open a client. Without a kubeconfig: $KUBECONFIG, else the pod's service account, else ~/.kube/config.

    Raises CredentialsError. It sends nothing, so it succeeds while the server is away."""
    async with connect_with(find_source(kubeconfig, context)) as client:
        yield client


@asynccontextmanager
async def connect_with(source: CredentialSource) -> AsyncIterator["Client"]:
    keyring = await Keyring.open(source)
    try:
        async with _pool() as pool:
            with closing(Connections(keyring.access.credentials.server)) as direct:
                yield Client(keyring, pool, direct)
    finally:
        await keyring.close()


def _pool() -> aiohttp.ClientSession:
    """Return the connection pool for watches and for calls through a proxy.

    It has no limit, or a Lease's renewal could wait behind hanging binds."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEPT_FOR),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


class Client:
    def __init__(self, keyring: Keyring, pool: aiohttp.ClientSession, direct: Connections | None = None) -> None:
        self.server = keyring.access.credentials.server
        self.answering = False
        """Whether the latest request got an answer, of any status."""
        self.requests = 0
        self._keyring = keyring
        self._direct = direct
        self._pool = pool

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = JSON,
        timeout: float = 30,
        metadata_only: bool = False,
    ) -> Object:
        """Send a request, and repeat it as the server asks with Retry-After, while the wait fits in the timeout."""
        target = wire.encode_target(path, query)
        headers = _headers(_METADATA_LIST if metadata_only else JSON)
        data = None
        if body is not None:
            data = wire.encode_body(body)
            headers["Content-Type"] = content_type
        deadline = asyncio.get_running_loop().time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                while True:
                    try:
                        answer = await self._authorized(partial(self._exchange, method, target, headers, data))
                        break
                    except ApiError as error:
                        await _wait_as_asked(error, method, deadline)
        except _NO_ANSWER as error:
            raise self._no_answer(error, timeout) from None
        try:
            return wire.decode(answer) if answer else {}
        except ValueError as error:
            raise ApiError(0, f"the answer to {method} {path} is unreadable: {error}") from None

    async def stream(
        self, path: str, query: Mapping[str, str], *, idle_timeout: float, metadata_only: bool = False
    ) -> AsyncGenerator[list[Object], None]:
        target = wire.encode_target(path, {"watch": "true", **query})
        headers = _headers(_METADATA_EVENTS if metadata_only else JSON)
        splitter = wire.EventSplitter()
        try:
            async with asyncio.timeout(idle_timeout):
                response = await self._authorized(partial(self._open, "GET", target, headers, None))
            # Releasing a response that has not ended closes its connection.
            async with response:
                yield []
                while True:
                    async with asyncio.timeout(idle_timeout):
                        chunk = await response.content.readany()
                    if not chunk:
                        break
                    if events := splitter.feed(chunk):
                        self.answering = True
                        yield events
        except _NO_ANSWER as error:
            raise self._no_answer(error, idle_timeout) from None
        if splitter.inside_event:
            raise ApiError(0, "the watch ended in the middle of an event")

    async def _authorized(self, send: Callable[[Access], Awaitable[_T]]) -> _T:
        """Send with the current credentials, and once more if they are turned down and there are others by then."""
        access = await self._keyring.current()
        try:
            return await send(access)
        except ApiError as error:
            if error.status != 401:
                raise
            if not await self._keyring.replace(access):
                raise ApiError(401, "; ".join(filter(None, (error.message, self._keyring.problem)))) from None
        return await send(self._keyring.access)

    async def _exchange(
        self, method: str, target: str, headers: dict[str, str], data: bytes | None, access: Access
    ) -> bytes:
        """Return the body of a successful answer."""
        if access.proxy or not self._direct:
            return await (await self._open(method, target, headers, data, access)).read()
        self.requests += 1
        answer = await self._direct.request(
            method, target, _signed(headers, access), data or b"", access.tls, access.credentials.server_name
        )
        self.answering = True
        if answer.status >= 300:
            raise wire.refusal(*answer)
        return answer.body

    async def _open(
        self, method: str, target: str, headers: dict[str, str], data: bytes | None, access: Access
    ) -> aiohttp.ClientResponse:
        """Return a successful response, with its body still to be read."""
        self.requests += 1
        response = await self._pool.request(
            method,
            URL(self.server + target, encoded=True),
            data=data,
            headers=_signed(headers, access),
            allow_redirects=False,
            ssl=access.tls,
            server_hostname=access.credentials.server_name or None,
            proxy=access.proxy,
            middlewares=(_send_once,) if method in ("PUT", "DELETE") else None,
        )
        self.answering = True
        if response.status >= 300:
            raise wire.refusal(response.status, await response.read(), response.headers.get("Retry-After"))
        return response

    def _no_answer(self, error: Exception, timeout: float) -> ApiError:
        self.answering = False
        if isinstance(error, aiohttp.ClientResponseError):
            # Its own text has the URL, which for a proxy may hold a password.
            cause = f"{type(error).__name__} {error.status} {error.message}"
        elif isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ConnectionError):
            cause = os.strerror(error.errno or 0)  # Its own text shows the TLS context's address in memory.
        else:
            cause = str(error) or (f"waited {timeout:g} s" if isinstance(error, TimeoutError) else type(error).__name__)
        return ApiError(0, f"no answer from {self.server}: {cause}")


def _headers(accept: str) -> dict[str, str]:
    # Compressing a large list costs both ends more than it saves on a cluster's network.
    return {"Accept": accept, "Accept-Encoding": "identity", "User-Agent": "rouse"}


def _signed(headers: dict[str, str], access: Access) -> dict[str, str]:
    authorization = access.credentials.authorization
    return headers | {"Authorization": authorization} if authorization else headers


async def _wait_as_asked(error: ApiError, method: str, deadline: float) -> None:
    """Wait as long as the server asks, or raise the error if it is not worth another try.

    After a 5xx, a write may have been carried out."""
    if error.retry_after is None or not (error.status == 429 or (error.status >= 500 and method == "GET")):
        raise error
    wait = max(error.retry_after, 0.05) * random.uniform(1.0, 1.25)
    if asyncio.get_running_loop().time() + wait >= deadline:
        raise error
    await asyncio.sleep(wait)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Keep aiohttp from resending on a dropped connection, which would let an update conflict with itself."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError(str(error)) from None
