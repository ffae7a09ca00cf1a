"""The connection to one worker cluster, which follows its Secret and tracks since when it has been down."""

import asyncio
import base64
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from controlplane.controllers.checks.controller import Active
from controlplane.controllers.checks.multicluster.copies import ManagerOrigin
from controlplane.controllers.checks.site import CreatedObjects
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.runtime.pulse import Pulse, now, wall
from watchers.api.client import connect_with
from watchers.api.credentials import CredentialsError
from watchers.api.protocol import Api, ApiError, Kind
from watchers.api.untrusted import UntrustedKubeconfig
from watchers.informers.discovery import OptionalInformer
from watchers.informers.informer import Informer
from watchers.readers.fields import Fields, quote
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.members import Key

ASK_AGAIN = 10.0  # seconds between looks for a kind that a job needs, and that the worker does not serve

_SECRETS, _SECRET_KEY = Kind("v1", "secrets"), "kubeconfig"
_BAD_KUBECONFIG = "BadKubeConfig"


class _HealthInformer(Informer):
    """An informer that calls back when it stops or starts working."""

    on_health_change: Callable[[], None]
    _reported_lists = 0

    def _failed(self, error: ApiError) -> None:
        super()._failed(error)
        self.on_health_change()

    def _working(self) -> None:
        recovered = self.problem or self.lists != self._reported_lists
        super()._working()
        if recovered:
            self._reported_lists = self.lists
            self.on_health_change()


class _OptionalHealthInformer(_HealthInformer, OptionalInformer):
    pass


class WorkerSource(NamedTuple):
    """The Secret that has a worker's kubeconfig, or why there is none."""

    secret: str = ""
    problem: str = ""


def read_source(spec: Fields) -> WorkerSource:
    holder = spec.child("clusterSource") if spec.has("clusterSource") else spec  # v1beta1 has no such level.
    if holder.has("clusterProfileRef"):
        holder.note("clusterProfileRef", "is not supported, since its credentials come from a command")
    config = holder.child("kubeConfig")
    if config.text("locationType", "Secret") != "Secret":
        config.reject("locationType", "is not allowed: Rouse reads no local file for a worker; use Secret")
    name = config.required_text("location")
    if not name.replace("-", "").replace(".", "").isalnum():
        config.reject("location", "is not the name of a Secret in Rouse's namespace")
    return WorkerSource(problem=spec.problem) if spec.problem else WorkerSource(name)


class Link(NamedTuple):
    """What all workers of one manager share."""

    context: Context
    origin: ManagerOrigin
    kinds: Callable[[], Iterable[Kind]]
    """The kinds of job to follow from the start."""
    look_at: Callable[[Iterable[Key]], None]
    changed: Callable[[], None]


class Worker:
    def __init__(self, link: Link, source: WorkerSource, down_since: float | None) -> None:
        """`down_since` is from before a restart, and counts if the first attempt to connect fails too."""
        self.source, self._link, self._earlier = source, link, down_since
        self.site: CreatedObjects | None = None
        self._fault = Active(False, _BAD_KUBECONFIG, source.problem) if source.problem else None
        self._informers: dict[Kind, _HealthInformer] = {}
        self._down: dict[Kind, float] = {}
        self._asked: dict[Kind, float] = {}
        self._follow: Callable[[Kind], None] = lambda _: None
        self._pulse = Pulse()
        self._secrets = ConfigObjects(self._pulse.notify)
        self._note_health()

    @property
    def active(self) -> Active | None:
        """The MultiKueueCluster's Active condition, or None while connecting."""
        informer = self._informers.get(WORKLOADS)
        if self._fault or not informer:
            return self._fault
        if informer.problem:
            return Active(False, "ClientConnectionFailed", informer.problem)
        return Active(True, "Active", "Connected") if informer.synced else None

    @property
    def outlook(self) -> object:
        return id(self.site), [(kind, self.sees(kind)) for kind in self._informers], dict(self._down)

    def sees(self, kind: Kind) -> bool:
        """Return whether the watches of the worker's Workloads and of this kind are both working."""
        return all(_works(self._informers.get(each)) for each in (WORKLOADS, kind))

    def want(self, kind: Kind) -> None:
        """Watch this kind of job in the worker. If the worker does not serve it, ask again now and then."""
        informer = self._informers.get(kind)
        if informer is None:
            self._follow(kind)
        elif informer.synced and not (_works(informer) or informer.problem) and now() >= self._asked.get(kind, 0):
            self._asked[kind] = now() + ASK_AGAIN / 2
            informer.relist()

    def lost_since(self, kind: Kind) -> float | None:
        """Return since when those watches have failed, or None if they work or are yet to be tried."""
        return min((self._down[each] for each in (WORKLOADS, kind) if each in self._down), default=None)

    def obstacle(self, kind: Kind) -> str:
        if WORKLOADS in self._down:
            return "is not reachable"
        if informer := self._informers.get(kind) if kind in self._down else None:
            return f"does not show its {kind.plural}" if informer.problem else f"does not serve {kind}"
        return "is being connected to"

    async def run(self) -> None:
        if self.source.problem:
            return
        context, name = self._link.context, self.source.secret
        named = {"fieldSelector": f"metadata.name={name}"}
        secrets = _HealthInformer(
            context.api, _SECRETS, self._secrets, namespace=context.settings.namespace, query=named
        )
        secrets.on_health_change = self._pulse.notify
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(secrets.run(), name="follow a worker's Secret")
            await self._pulse.until(lambda: secrets.synced or secrets.problem)
            if not secrets.synced:
                self._fail(secrets.problem)
                await secrets.wait_synced()
            while True:
                text = self._kubeconfig()
                connection = tasks.create_task(self._connect(text), name="connect to a worker")
                while self._kubeconfig() == text:
                    await self._pulse.wait()
                connection.cancel()
                await asyncio.wait([connection])

    def _kubeconfig(self) -> str | None:
        secret = self._secrets.objects.get(self.source.secret)
        return Fields(secret).child("data").text(_SECRET_KEY) if secret else None

    async def _connect(self, text: str | None) -> None:
        title = f"Secret {quote(f'{self._link.context.settings.namespace}/{self.source.secret}')}"
        if not text:
            self._fail(f"{title} does not exist" if text is None else f"{title}: data.{_SECRET_KEY}: is missing")
            return
        try:
            async with connect_with(UntrustedKubeconfig(title, base64.b64decode(text))) as api:
                await self._watch(api)
        except CredentialsError as error:
            self._fail(str(error))
        except Exception as error:  # One worker must not take the scheduler down. The text could quote a secret.
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            self._fail(f"{title}: its server, tls-server-name or proxy-url cannot be used ({type(cause).__name__})")

    async def _watch(self, api: Api) -> None:
        link = self._link
        site = CreatedObjects(api, link.origin.workload_of, link.look_at)
        scope: dict[str, Any] = {"query": link.origin.query, "rng": link.context.rng}
        try:
            async with asyncio.TaskGroup() as tasks:

                def follow(kind: Kind) -> None:
                    informer_class = _HealthInformer if kind == WORKLOADS else _OptionalHealthInformer
                    informer = self._informers[kind] = informer_class(api, kind, site.sink(kind), **scope)
                    informer.on_health_change = self._note_health
                    tasks.create_task(informer.run(), name=f"follow {kind} in a worker")

                self.site, self._follow, self._fault = site, follow, None
                for kind in (WORKLOADS, *link.kinds()):
                    follow(kind)
                site.on_silence = self._informers[WORKLOADS].relist  # A watch would take longer to notice.
                self._note_health()
                await asyncio.Event().wait()
        finally:
            self.site, self._follow, self._informers = None, lambda _: None, {}
            link.changed()

    def _fail(self, problem: str) -> None:
        self._fault = Active(False, _BAD_KUBECONFIG, problem)
        self._note_health()

    def _note_health(self) -> None:
        for kind, informer in self._informers.items():
            if _works(informer):
                self._down.pop(kind, None)
            elif informer.problem or informer.synced:
                self._down.setdefault(kind, wall())
        if self._fault:
            self._down.setdefault(WORKLOADS, wall())
        if self.active:
            if WORKLOADS in self._down and self._earlier:
                self._down[WORKLOADS] = min(self._earlier, self._down[WORKLOADS])
            self._earlier = None
        self._link.changed()


def _works(informer: Informer | None) -> bool:
    return informer is not None and informer.synced and not informer.problem and getattr(informer, "served", True)
