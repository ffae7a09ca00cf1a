"""Reviews the binds of other schedulers. A replica that cannot write to the ledger asks one that can."""

import ssl
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol

import aiohttp

from controlplane.controllers.context import Context
from controlplane.controllers.webhook.registration import BIND
from controlplane.controllers.webhook.review import DeniedError, Review
from controlplane.kube.labels import ADDRESS_ANNOTATION, INSTANCE_LABEL
from controlplane.planning.foreign import Obstacle
from controlplane.runtime.settings.values import parse_address
from watchers.api.kinds import LEASES
from watchers.api.protocol import ApiError, Object

RELAYED = f"{BIND}/relayed"
_TIMEOUT = 1.8  # seconds; less than the API server waits


class BindReviewer(Protocol):
    """Decides on the binds of other schedulers."""

    @property
    def deputy(self) -> str | None:
        """The replica to ask instead, if this one cannot decide."""

    async def review(self, namespace: str, name: str, uid: str, node: str) -> Obstacle | None:
        """Return why the bind must be refused, or None to allow it."""


async def review_bind(binds: BindReviewer, review: Review) -> None:
    uid, node = review.new.child("metadata").text("uid"), review.new.child("target").text("name")
    if obstacle := await binds.review(review.namespace, review.name, uid, node):
        raise DeniedError(f"on node {node}, {obstacle}")


class Relay:
    """Passes a bind's review to the active replica. The Service calls any, and without Redis only one is active."""

    def __init__(self, context: Context, binds: BindReviewer, bundle: Callable[[], bytes]) -> None:
        """`bundle` returns the authorities that the API server trusts."""
        self._api, self._settings, self._binds, self._bundle = context.api, context.settings, binds, bundle
        self._hosts: dict[str, str] = {}
        self._session: aiohttp.ClientSession | None = None

    def connected(self) -> aiohttp.ClientSession:
        """Return the context within which `review` may be called."""
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT))
        return self._session

    async def review(self, review: Review) -> None:
        if not (self._settings.webhook_service and (deputy := self._binds.deputy)):
            await review_bind(self._binds, review)
        elif not (response := await self._ask(deputy, review))["allowed"]:
            raise DeniedError(response["status"]["message"].removeprefix(f"{review}: "))

    async def _ask(self, replica: str, review: Review) -> Object:
        settings = self._settings
        assert self._session
        assert settings.webhook_listen
        request = {
            "uid": review.uid,
            "resource": {"version": review.api.api_version, "resource": review.api.plural},
            "kind": {"kind": review.kind},
            "namespace": review.namespace,
            "object": review.new.raw,
        }
        try:
            async with self._session.post(
                f"https://{settings.webhook_listen._replace(host=await self._host_of(replica))}{RELAYED}",
                json={"request": request},
                ssl=_trusting(self._bundle()),
                server_hostname=f"{settings.webhook_service}.{settings.namespace}.svc",
                raise_for_status=True,
            ) as answer:
                return dict((await answer.json())["response"])
        except (aiohttp.ClientError, OSError, LookupError, ValueError) as error:
            raise ApiError(0, f"replica {replica} gave no answer: {error!r}") from error

    async def _host_of(self, replica: str) -> str:
        if replica not in self._hosts:
            query = {"labelSelector": f"{INSTANCE_LABEL}={self._settings.instance}"}
            leases = await self._api.call("GET", LEASES.path(self._settings.namespace), query=query, timeout=_TIMEOUT)
            self._hosts = {
                lease["spec"]["holderIdentity"]: parse_address(address.partition(":")[2]).host
                for lease in leases["items"]
                if (address := lease["metadata"].get("annotations", {}).get(ADDRESS_ANNOTATION))
            }
        return self._hosts[replica]


@lru_cache(maxsize=1)
def _trusting(bundle: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=bundle.decode())
    return context
