"""Ways to carry one HTTP request to a replica."""

import ssl
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import aiohttp
from yarl import URL

from controlplane.cli.client.errors import Refused, Unreachable
from controlplane.runtime.settings.values import is_loopback
from watchers.api.access import Keyring
from watchers.api.client import Client
from watchers.api.protocol import JSON, ApiError, Kind
from watchers.readers.fields import Fields

SERVICES = Kind("v1", "services")


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """By names in lower case."""
    body: bytes


class Transport(Protocol):
    name: str

    async def send(self, method: str, target: str, body: bytes | None) -> Reply:
        """Send a request to an encoded path and query. Raise Unreachable, or Refused if the token may not be sent."""


class ServerIdentity(Protocol):
    """How a replica is verified, and what it is then shown."""

    async def trust(self) -> ssl.SSLContext: ...

    async def token(self) -> str: ...


class UnverifiedError(Unreachable):
    """The other end's certificate is from no authority that is trusted."""


class Cluster:
    """The API server, as the caller."""

    def __init__(self, keyring: Keyring, session: aiohttp.ClientSession, token: str = "") -> None:
        self.api = Client(keyring, session)
        self.session = session
        self._keyring, self._token = keyring, token

    async def token(self) -> str:
        """Return the caller's token, which is empty for one who is known by a certificate or a password."""
        scheme, _, token = (await self._keyring.current()).credentials.authorization.partition(" ")
        return self._token or (token if scheme == "Bearer" else "")

    async def user(self) -> str:
        """Return the name by which the API server knows the caller, or the empty string if it does not tell."""
        if self._token:  # That may be another's.
            return ""
        try:
            review = await self.api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        except ApiError:
            return ""
        return Fields(review).child("status").child("userInfo").text("username")

    async def addressed(self, target: str, headers: Mapping[str, str]) -> dict[str, Any]:
        """Return the arguments with which aiohttp reaches the target."""
        access = await self._keyring.current()
        authorization = access.credentials.authorization
        return {
            "url": URL(self.api.server + target, encoded=True),
            "headers": {**headers, **({"Authorization": authorization} if authorization else {})},
            "ssl": access.tls,
            "server_hostname": access.credentials.server_name or None,
            "proxy": access.proxy,
        }


class Direct:
    """A transport straight to an address. A token is sent only once the address has asked for one.

    A certificate that the system does not trust is verified by the authority of the Rouse that `identify` finds.
    """

    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        token: Callable[[], Awaitable[str]] | None = None,
        *,
        in_clear: bool = False,
        identify: Callable[[], Awaitable[ServerIdentity]] | None = None,
    ) -> None:
        self.name = url.rstrip("/")
        self._session, self._token, self._asked = session, token, False
        self._identify = identify
        self._identity: ServerIdentity | None = None
        self._private = in_clear or URL(url).scheme == "https" or is_loopback(URL(url).host or "")

    async def send(self, method: str, target: str, body: bytes | None) -> Reply:
        token = await self._token() if self._token and self._asked else ""
        headers = {"Authorization": f"Bearer {token}", "X-Rouse-Token": token} if token else {}
        url, trust = URL(self.name + target, encoded=True), await self._identity.trust() if self._identity else True
        try:
            reply = await exchange(self._session, method, body, url, headers, ssl=trust)
        except UnverifiedError:
            if self._identity or not self._identify:
                raise
            self._identity = await self._identify()
            self._token = self._identity.token
            return await self.send(method, target, body)
        if reply.status != 401 or self._asked or not self._token:
            return reply
        if not self._private:
            advice = "use https, or give --insecure-send-token"
            raise Refused(f"it asks for your Kubernetes token, which would travel in clear text; {advice}")
        self._asked = True
        return await self.send(method, target, body)


async def exchange(
    session: aiohttp.ClientSession, method: str, body: bytes | None, url: URL, headers: dict[str, str], **options: Any
) -> Reply:
    headers = headers | ({"Content-Type": JSON} if body is not None else {})
    with connection_errors():
        # A redirect could lead the token anywhere.
        async with session.request(method, url, data=body, headers=headers, allow_redirects=False, **options) as answer:
            named = {name.lower(): value for name, value in answer.headers.items()}
            return Reply(answer.status, named, await answer.read())


@contextmanager
def connection_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorCertificateError, ssl.SSLCertVerificationError) as error:
        cause = getattr(error, "certificate_error", error).verify_message
        raise UnverifiedError(f"its certificate is not from Rouse's authority, or has expired: {cause}") from None
    except aiohttp.ServerDisconnectedError:
        raise Unreachable("it hung up; off loopback Rouse answers only https") from None
    except aiohttp.ClientResponseError as error:
        # Its own text has the URL, which for a proxy may hold a password.
        raise Unreachable(f"the answer was {error.status}: {error.message}") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise Unreachable(str(error) or type(error).__name__) from None
