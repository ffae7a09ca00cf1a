"""Discovers HyperNodes from node labels, and keeps their status."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial

from cache.model.selectors import Labels
from controlplane.controllers.context import Context, Follow
from controlplane.controllers.hypernodes.domains import DISCOVERED_BY, Domain, discover, made_by_others, networks
from controlplane.kube.requests import patch_at
from controlplane.runtime.settings import Settings
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.kinds import NODES
from watchers.api.protocol import Api, ApiError, Object
from watchers.backoff import Backoff
from watchers.informers.discovery import OptionalInformer
from watchers.informers.store import RecordStore
from watchers.readers.fields import Fields
from watchers.readers.topology import HYPERNODES

log = logging.getLogger(__name__)

SHARD = ":topology"
_PACE = 0.2  # seconds between two passes, which bounds the cost of a stream of node changes


class Discoverer:
    """Creates, updates and deletes HyperNodes to match the nodes' labels.

    Names follow from labels and every write is guarded, so two discoverers with the same settings do no harm."""

    def __init__(self, api: Api, settings: Settings, follow: Follow, acting: Callable[[], bool]) -> None:
        self._api, self._instance, self._acting = api, settings.instance, acting
        self._networks = networks(settings.topology_levels)
        self._keys = {label for labels in self._networks.values() for label in labels}
        self._queue = WorkQueue[None](self._work, backoff=Backoff(0.5, 60), pace=lambda: _PACE)
        self.enqueue = partial(self._queue.add, None)
        self._nodes = RecordStore(self._labels_of, self.enqueue)
        self._heard = asyncio.Event()
        self._found = RecordStore[Object](lambda obj: obj, self.enqueue, self._heard.set)
        self._informers = (
            follow(NODES, self._nodes, optional=False, metadata_only=True),
            follow(HYPERNODES, self._found),
        )
        self._complaints: dict[str, str] = {}
        self._unused: set[str] = set()

    async def run(self) -> None:
        for informer in self._informers:
            await informer.wait_synced()
        self.enqueue()
        await self._queue.run()

    async def _work(self, _: None) -> bool:
        if not self._served:
            log.warning("HyperNodes are not served; waiting for their CRD, which `rouse crds --apply` creates")
        while not self._served:
            self._heard.clear()
            await self._heard.wait()
        return not self._acting() or await self._reconcile()

    @property
    def _served(self) -> bool:
        hypernodes = self._informers[1]
        return not isinstance(hypernodes, OptionalInformer) or hypernodes.served

    def _labels_of(self, node: Object) -> Labels:
        labels = node["metadata"].get("labels") or {}
        return {key: labels[key] for key in self._keys if key in labels}

    def _is_own(self, obj: Object) -> bool:
        return bool((obj["metadata"].get("labels") or {}).get(DISCOVERED_BY) == self._instance)

    def _warn_of_unused_levels(self) -> None:
        """Warn of levels that no node has. They are likely typos, which would otherwise show only as missing tiers."""
        nodes = self._nodes.records.values()
        unused = self._keys.difference(*nodes) if nodes else set()
        for label in sorted(unused - self._unused):
            log.warning("no node has the label of a topology level", extra={"label": label})
        self._unused = unused

    async def _reconcile(self) -> bool:
        """Reconcile every HyperNode, even if some fail, and return whether all succeeded."""
        self._warn_of_unused_levels()
        found = self._found.records
        wanted = discover(self._networks, self._nodes.records, made_by_others(found, self._instance))
        steps = {name: partial(self._keep, name, domain) for name, domain in wanted.items()}
        steps |= {name: partial(self._delete, name) for name in found.keys() - wanted.keys()}
        before, self._complaints, succeeded = self._complaints, {}, True
        for name, step in steps.items():
            if not self._acting():
                return False
            try:
                await step()
            except ApiError as error:
                succeeded = False
                if not error.stale:  # Those say that the watch is behind.
                    self._complaints[name] = str(error)
        if news := sorted(self._complaints.keys() - before.keys()):
            fields = {"hypernode": news[0], "cause": self._complaints[news[0]], "others": len(news) - 1}
            log.warning("cannot keep a HyperNode", extra=fields)
        return succeeded

    async def _keep(self, name: str, domain: Domain) -> None:
        found, wanted = self._found.records.get(name), domain.manifest(name, self._instance)
        path = HYPERNODES.path(name=name)
        if found is None:
            found = await self._api.call("POST", HYPERNODES.path(), wanted)
            log.info("made a HyperNode", extra={"hypernode": name, "label": domain.label, "value": domain.value})
        elif not self._is_own(found) or "deletionTimestamp" in found["metadata"]:
            return
        elif not _describes(wanted, found):
            found = await patch_at(self._api, path, found["metadata"]["resourceVersion"], wanted)
        if Fields(found).child("status").raw.get("nodeCount") != domain.nodes:
            status = {"status": {"nodeCount": domain.nodes}}
            await patch_at(self._api, f"{path}/status", found["metadata"]["resourceVersion"], status)

    async def _delete(self, name: str) -> None:
        found = self._found.records.get(name)
        if found and self._is_own(found) and "deletionTimestamp" not in found["metadata"]:
            guard = {key: found["metadata"][key] for key in ("uid", "resourceVersion")}
            await self._api.call("DELETE", HYPERNODES.path(name=name), {"preconditions": guard})
            log.info("deleted a HyperNode", extra={"hypernode": name})


def _describes(wanted: Object, found: Object) -> bool:
    """Return whether `found` has all that is wanted. What others have added to it may stay."""
    spec, labels = Fields(found).child("spec").raw, found["metadata"]["labels"]
    return bool(wanted["spec"].items() <= spec.items() and wanted["metadata"]["labels"].items() <= labels.items())


class HyperNodes:
    """Runs the discoverer in each replica. Only the shard's owner writes."""

    def __init__(self, context: Context) -> None:
        self._discoverer = None
        if networks(context.settings.topology_levels):
            self._discoverer = Discoverer(
                context.api, context.settings, context.follow, lambda: context.may_write() and context.owns(SHARD)
            )
            context.on_reshard.append(self._discoverer.enqueue)

    async def run(self) -> None:
        if self._discoverer:
            await self._discoverer.run()
