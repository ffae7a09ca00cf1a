"""From a kubeconfig to a Rouse that answers."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from controlplane.cli.client.caller import ClientOptions
from controlplane.cli.client.errors import Refused, Unanswered, Unreachable
from controlplane.cli.client.installation import Installation
from controlplane.cli.client.rouse import Rouse
from controlplane.cli.client.search import FoundReplica, ReplicaSearch
from controlplane.cli.client.transports import Cluster, Direct
from watchers.api.access import Keyring
from watchers.api.credentials import CredentialsError
from watchers.api.protocol import ApiError

_PROBE_TIMEOUT = 10.0
_ADVICE = (
    "If Rouse runs in another namespace, give --rouse-namespace; if you know its address, give --url.",
    "If you were refused, ask to be added to rbac.clients in Rouse's chart.",
)


@asynccontextmanager
async def find_rouse(caller: ClientOptions, tell: Callable[[str], None]) -> AsyncIterator[Rouse]:
    """Yield a Rouse that answers. `tell` gets what the caller should know about whose answers these are."""
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_PROBE_TIMEOUT),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "rouse"},
            )
        )
        yield await _Finder(caller, session, stack, tell).find()


class _Finder:
    def __init__(
        self, caller: ClientOptions, session: aiohttp.ClientSession, stack: AsyncExitStack, tell: Callable[[str], None]
    ) -> None:
        self._caller, self._session, self._stack, self._tell = caller, session, stack, tell
        self._cluster: Cluster | None = None
        self._tried: list[str] = []

    async def find(self) -> Rouse:
        caller = self._caller
        if caller.url:
            transport = Direct(
                self._session, caller.url, self._token, in_clear=caller.insecure_send_token, identify=self._identify
            )
            return Rouse(transport, caller.timeout)
        cluster = await self._open_cluster()
        try:
            rouse = await self._running(cluster) or await self._stand_in(cluster)
        except ApiError as error:
            if error.status == 401:
                raise Refused(f"{cluster.api.server} does not accept your credentials: {error.message}") from None
            raise Unreachable(f"cannot ask the API server: {error}") from None
        if rouse is None:
            raise Unreachable(f"no Rouse answers in the cluster at {cluster.api.server}", (*self._tried, *_ADVICE))
        rouse.cluster = cluster
        return rouse

    async def _running(self, cluster: Cluster) -> Rouse | None:
        search = ReplicaSearch(cluster, self._caller)
        ways = {"lease": search.by_lease, "service": search.by_service, "port-forward": search.by_port_forward}
        for way in (way for way in self._caller.ways if way in ways):
            try:
                candidates = await ways[way]()
            except Unanswered as error:
                self._tried.append(f"{way}: {error}")
                continue
            for candidate in candidates:
                if problem := await self._probe(candidate):
                    self._tried.append(f"{way}: {problem}")
                    continue
                if others := ", ".join(sorted(search.passed_over)):
                    self._tell(
                        f"this is the answer of {candidate.transport.name}; --instance chooses another: {others}"
                    )
                return Rouse(candidate.transport, self._caller.timeout)
        return None

    async def _probe(self, candidate: FoundReplica) -> str:
        """Return why the candidate is of no use, or the empty string if it answers."""
        try:
            summary = await Rouse(candidate.transport, min(self._caller.timeout, _PROBE_TIMEOUT)).get("summary")
        except Unanswered as error:
            return str(error)
        # A cluster in containers has its API server on loopback too, but not its pods.
        if candidate.identity and summary.get("replica") != candidate.identity:
            return f"{candidate.transport.name} is not the replica {candidate.identity}"
        return ""

    async def _stand_in(self, cluster: Cluster) -> Rouse | None:
        if "local" not in self._caller.ways:
            return None
        from controlplane.cli.client.stand_in import stand_in  # Slow to import, and seldom needed.

        secret = secrets.token_urlsafe(24)
        try:
            url = await self._stack.enter_async_context(stand_in(cluster.api, self._caller, secret))
        except Unanswered as error:
            self._tried.append(f"local: {error}")
            return None
        cause = "no running Rouse answered, so this" if self._tried else "this"
        whose = f"the scheduler name {' and '.join(self._caller.planned_names)} (--scheduler-name)"
        self._tell(
            f"{cause} comes from a dry run here, with default settings and {whose}; it counts work that fits as running"
        )
        return Rouse(Direct(self._session, url, lambda: asyncio.sleep(0, secret)), self._caller.timeout, stand_in=True)

    async def _open_cluster(self) -> Cluster:
        if self._cluster is None:
            keyring = await Keyring.open(self._caller.source)
            self._stack.push_async_callback(keyring.close)
            self._cluster = Cluster(keyring, self._session, self._caller.token)
        return self._cluster

    async def _identify(self) -> Installation:
        try:
            return await ReplicaSearch(await self._open_cluster(), self._caller).installation()
        except (Unanswered, ApiError, CredentialsError) as error:
            advice = "give --rouse-namespace and --instance, or name the authority's file in SSL_CERT_FILE"
            raise Unreachable(f"cannot verify its certificate: {error}; {advice}") from None

    async def _token(self) -> str:
        try:
            if token := self._caller.token or await (await self._open_cluster()).token():
                return token
            cause = "your kubeconfig has none"
        except CredentialsError as error:
            cause = str(error)
        raise Refused(f"it asks for a Kubernetes token, and {cause}; give --token, or leave out the URL")
