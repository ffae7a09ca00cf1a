"""Follows kinds that a cluster may or may not serve, as their CRDs come and go."""

import asyncio
import logging
import random
from typing import Any

from watchers.api.kinds import DEFINITIONS
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.backoff import Backoff
from watchers.informers.informer import Informer, Sink

log = logging.getLogger(__name__)

SERVING_DELAY = 6.0
"""How long after a CRD's latest change a server may still answer 404. After that, it does not serve the version."""
LOOK_AGAIN = 30.0
_SWITCHED_BY_FLAG = ("resource.k8s.io/",)
"""Groups that an API server's flags switch on. No CRD tells of that, so they are asked for every `LOOK_AGAIN`."""


class OptionalInformer(Informer):
    """Takes a kind that is not served as empty, and does not ask for it again while a CRD would tell of it."""

    def __init__(self, api: Api, kind: Kind, sink: Sink, rng: random.Random, **scope: Any) -> None:
        super().__init__(api, kind, sink, rng=rng, **scope)
        self.served = False
        self._expected_until = 0.0
        self._patience = Backoff(0.1, 0.8, rng)

    def expect(self) -> None:
        """Note that the kind is about to be served. For a short while, a 404 is then worth another try."""
        self._expected_until = asyncio.get_running_loop().time() + SERVING_DELAY
        self._patience.reset()

    async def _read_pages(self) -> tuple[set[str | None], str]:
        try:
            listing = await super()._read_pages()
        except ApiError as error:
            if error.status != 404 and (error.status != 403 or await self._advertised()):
                raise
            if self.served:
                log.info("a kind is no longer served", extra={"kind": str(self.kind)})
                # A server that is starting can say so wrongly, and no CRD will change to correct it.
                self.expect()
            self.served = False
            return set(), self._version
        if not self.served:
            log.info("a kind is served", extra={"kind": str(self.kind)})
        self.served = True
        return listing

    async def _advertised(self) -> bool:
        """Return whether discovery lists the kind. A 403 does not tell, since permission is checked first."""
        try:
            resources = (await self._api.call("GET", self.kind.root)).get("resources") or []
        except ApiError as error:
            return error.status != 404
        return any(resource.get("name") == self.kind.plural for resource in resources)

    async def _watch(self) -> None:
        if self.served:
            try:
                return await super()._watch()
            except ApiError as error:
                if error.status != 404:
                    raise
        elif asyncio.get_running_loop().time() < self._expected_until:
            await asyncio.sleep(self._patience.next())
            self._backoff.reset()
        elif self.kind.api_version.startswith(_SWITCHED_BY_FLAG):
            await asyncio.sleep(LOOK_AGAIN)
            self._backoff.reset()
        else:
            await asyncio.Event().wait()
        return self._want_list()


class Discovery:
    def __init__(self, api: Api, rng: random.Random | None = None) -> None:
        self._api = api
        self._rng = rng or random.Random()
        self._sink = _Definitions()
        self.definitions = Informer(api, DEFINITIONS, self._sink, rng=self._rng, metadata_only=True)
        self.informers: list[Informer] = [self.definitions]
        """The informer of CRDs, and that of each followed kind."""

    def follow(self, kind: Kind, sink: Sink, **scope: Any) -> OptionalInformer:
        """Add an informer for a kind that may not be served. Call this before `run`. `scope` goes to the Informer."""
        informer = OptionalInformer(self._api, kind, sink, self._rng, **scope)
        self._sink.followers.setdefault(f"{kind.plural}.{kind.group}", []).append(informer)
        self.informers.append(informer)
        return informer

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self.informers:
                tasks.create_task(informer.run(), name=f"follow {informer.kind}")


class _Definitions:
    """The sink of CRDs. Being established is a change to a CRD, so it is seen without reading the status."""

    def __init__(self) -> None:
        self.followers: dict[str, list[OptionalInformer]] = {}
        self._versions: dict[str, str] = {}
        self._synced = False

    def key(self, obj: Object) -> str:
        return str(obj["metadata"]["name"])

    def put(self, obj: Object) -> None:
        name, version = self.key(obj), obj["metadata"]["resourceVersion"]
        changed = self._synced and self._versions.get(name) != version
        self._versions[name] = version
        for informer in self.followers.get(name, ()):
            informer.expect()
            # A first list that is under way needs no second: if it meets a 404, it now tries again.
            if changed or (informer.synced and not informer.served):
                informer.relist()

    def remove(self, key: str) -> None:
        self._versions.pop(key, None)
        for informer in self.followers.get(key, ()):
            informer.relist()

    def reached(self, version: int) -> None:
        self._synced = True
