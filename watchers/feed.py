"""Connects each watched kind, through its reader, to its place in the view."""

import asyncio
import contextlib
from collections.abc import Callable, Container
from random import Random
from typing import Any, NamedTuple

from cache.model import storage as stored
from cache.model.gang import GroupApi
from cache.view.view import View
from watchers.api import kinds
from watchers.api.protocol import Api, Kind, Object
from watchers.discovery import Discovery
from watchers.informer import Informer
from watchers.readers import storage
from watchers.readers.cluster import read_namespace, read_priority_class
from watchers.readers.gangs import gang_key, read_pod_group
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod

_STORAGE: tuple[tuple[Kind, Any, Callable[[Object], stored.StorageRecord]], ...] = (
    (kinds.VOLUME_CLAIMS, stored.VolumeClaim, storage.read_volume_claim),
    (kinds.VOLUMES, stored.Volume, storage.read_volume),
    (kinds.STORAGE_CLASSES, stored.StorageClass, storage.read_storage_class),
    (kinds.STORAGE_DRIVERS, stored.StorageDriver, storage.read_storage_driver),
    (kinds.STORAGE_CAPACITIES, stored.StorageCapacity, storage.read_storage_capacity),
    (kinds.STORAGE_NODES, stored.AttachLimits, storage.read_attach_limits),
    (kinds.ATTACHMENTS, stored.Attachment, storage.read_attachment),
)
_LONGEST_WAIT_FOR_PODS = 3.0

Store = Callable[[str, Object | None], None]
"""Files an object under its key, or with None removes what is there."""


def group_kind(api: GroupApi) -> Kind:
    return Kind(api.value, "podgroups")


class _Sink(NamedTuple):
    store: Store
    changed: Callable[[], None]
    key: Callable[[Object], str]
    on_reached: Callable[[int], None] | None = None

    def put(self, obj: Object) -> None:
        self.store(self.key(obj), obj)
        self.changed()

    def remove(self, key: str) -> None:
        self.store(key, None)
        self.changed()

    def reached(self, version: int) -> None:
        if self.on_reached:
            self.on_reached(version)
        self.changed()


class Feed:
    def __init__(
        self, api: Api, view: View, scheduler_names: Container[str], changed: Callable[[], None], rng: Random
    ) -> None:
        self._view, self._scheduler_names = view, scheduler_names
        self._pods_wanted = asyncio.Event()
        self._pods = Informer(api, kinds.PODS, _Sink(self._pod, changed, _uid, view.reach), rng=rng)
        view.gangs.watching = lambda: not self._pods.listing
        stores: list[tuple[Kind, Store]] = [
            (kinds.NODES, self._node),
            (kinds.NAMESPACES, self._namespace),
            (kinds.PRIORITY_CLASSES, self._priority_class),
            *((kind, self._storage(record, read)) for kind, record, read in _STORAGE),
        ]
        self._built_in = [Informer(api, kind, _Sink(store, changed, _name), rng=rng) for kind, store in stores]
        self._discovery = Discovery(api, rng)
        for group_api in GroupApi:
            self._discovery.follow(group_kind(group_api), _Sink(self._group(group_api), changed, _name))
        self.informers = [self._pods, *self._built_in, *self._discovery.informers]

    @property
    def synced(self) -> bool:
        return all(informer.synced for informer in self.informers)

    @property
    def problem(self) -> str:
        problems = (informer.problem for informer in self.informers if informer.problem)
        unlisted = (f"listing {informer.kind}" for informer in self.informers if not informer.synced)
        return next(problems, "") or next(unlisted, "")

    async def relist_pods(self) -> None:
        self._pods_wanted.set()
        await self._pods.resync()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._built_in:
                tasks.create_task(informer.run(), name=f"follow {informer.kind}")
            tasks.create_task(self._discovery.run(), name="discovery")
            # Only a list made after joining the ledger counts, and one list of the pods is enough for a start.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_FOR_PODS):
                    await self._pods_wanted.wait()
            await self._pods.run()

    def _pod(self, uid: str, obj: Object | None) -> None:
        if obj:
            self._view.put_pod(read_pod(obj, self._scheduler_names))
        else:
            self._view.remove_pod(uid)

    def _node(self, name: str, obj: Object | None) -> None:
        node = None
        try:
            node = read_node(obj) if obj else None
        finally:  # A node that cannot be read takes no pods: its last good record may be untrue.
            if node:
                self._view.nodes.put(node)
            else:
                self._view.nodes.remove(name)

    def _namespace(self, name: str, obj: Object | None) -> None:
        self._view.put_namespace(name, read_namespace(obj) if obj else None)

    def _priority_class(self, name: str, obj: Object | None) -> None:
        self._view.gangs.put_priority(name, read_priority_class(obj).value if obj else None)

    def _storage(self, record: type[stored.StorageRecord], read: Callable[[Object], stored.StorageRecord]) -> Store:
        return lambda key, obj: self._view.storage.put(record, key, read(obj) if obj else None)

    def _group(self, api: GroupApi) -> Store:
        def store(key: str, obj: Object | None) -> None:
            namespace, _, name = key.partition("/")
            gang = gang_key({"metadata": {"namespace": namespace, "name": name}}, api)
            self._view.gangs.put_group(gang, api, read_pod_group(obj, api) if obj else None)

        return store


def _uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def _name(obj: Object) -> str:
    metadata = obj["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])
