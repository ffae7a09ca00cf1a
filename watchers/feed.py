"""Connects each watched kind, through its reader, to its place in the state."""

import asyncio
import contextlib
from collections.abc import Callable, Container, Mapping
from functools import partial
from random import Random
from typing import Any, NamedTuple

from cache.model import storage as stored
from cache.model.gang import GroupApi
from cache.model.terms import HOLD_ANNOTATION
from cache.model.workload import Subject
from cache.state.cache import ClusterCache
from watchers.api import kinds
from watchers.api.protocol import Api, Kind, Object
from watchers.informers.availability import Availability
from watchers.informers.discovery import Discovery, OptionalInformer
from watchers.informers.informer import DispensableInformer, Informer, Sink
from watchers.informers.sharing import Selection, share
from watchers.readers import allocation, booking, storage, topology
from watchers.readers.allocation import vgpu
from watchers.readers.cluster import read_budget, read_namespace, read_priority_class
from watchers.readers.dialects import upstream
from watchers.readers.fields import Fields
from watchers.readers.gangs import group_key, group_kind, read_pod_group
from watchers.readers.node import read_node
from watchers.readers.pod import read_pod
from watchers.readers.terms import read_job_terms

_STORAGE: tuple[tuple[Kind, Any, Callable[[Object], stored.StorageRecord]], ...] = (
    (kinds.VOLUME_CLAIMS, stored.VolumeClaim, storage.read_volume_claim),
    (kinds.VOLUMES, stored.Volume, storage.read_volume),
    (kinds.STORAGE_CLASSES, stored.StorageClass, storage.read_storage_class),
    (kinds.STORAGE_DRIVERS, stored.StorageDriver, storage.read_storage_driver),
    (kinds.STORAGE_CAPACITIES, stored.StorageCapacity, storage.read_storage_capacity),
    (kinds.STORAGE_NODES, stored.AttachLimits, storage.read_attach_limits),
    (kinds.ATTACHMENTS, stored.Attachment, storage.read_attachment),
)
SOURCES = (*allocation.SOURCES, *topology.SOURCES, *booking.SOURCES)
_LONGEST_WAIT_FOR_PODS = 3.0
_SEEK_EVERY = 3.0

Store = Callable[[str, Object | None], None]
"""Files an object under its key, or with None removes what is there."""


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
        self, api: Api, state: ClusterCache, scheduler_names: Container[str], changed: Callable[[], None], rng: Random
    ) -> None:
        self._api, self._state, self._scheduler_names, self._rng = api, state, scheduler_names, rng
        self._synced, self._changed = False, changed
        self._on_hold: dict[str, str] = {}
        """The uids of the Jobs and PodGroups that are on hold, by their API and key."""
        self._pods_wanted, self._upstream_wanted = asyncio.Event(), asyncio.Event()
        self._pods = Informer(api, kinds.PODS, _Sink(self._pod, changed, _uid, state.reservations.reach), rng=rng)
        state.gangs.watching = lambda: not self._pods.listing
        stores: list[tuple[Kind, Store]] = [
            (kinds.NODES, self._node),
            (kinds.NAMESPACES, self._namespace),
            (kinds.PRIORITY_CLASSES, self._priority_class),
            (kinds.BUDGETS, self._budget),
            *((kind, self._storage(record, read)) for kind, record, read in _STORAGE),
        ]
        self._built_in = [Informer(api, kind, _Sink(store, changed, _name), rng=rng) for kind, store in stores]
        self._discovery = Discovery(api, rng)
        for source in SOURCES:
            sink = _Sink(partial(source.store, state), changed, _name)
            scope: dict[str, Any] = {"namespace": source.namespace, "query": source.query}
            if source.dispensable:
                self._built_in.append(DispensableInformer(api, source.kind, sink, rng=rng, **scope))
            else:
                self.follow(source.kind, sink, **scope)
        reached = {GroupApi.VOLCANO: partial(state.reservations.reach, subject=Subject.GROUP)}
        self._groups = {
            each: self._discovery.follow(
                group_kind(each),
                _Sink(self._group(each), changed, _name_and_uid if each is GroupApi.JOB else _name, reached.get(each)),
            )
            for each in GroupApi
        }

    @property
    def informers(self) -> list[Informer]:
        return [self._pods, *self._built_in, *self._discovery.informers]

    def follow(
        self,
        kind: Kind,
        sink: Sink,
        *,
        optional: bool = True,
        namespace: str = "",
        query: Mapping[str, str] | None = None,
        metadata_only: bool = False,
    ) -> Informer:
        """Feed the sink with the objects of a kind. Call this before `run`.

        An `optional` kind counts as empty while the cluster does not serve it. If all of the kind is followed already,
        the sink shares that watch.
        """
        for informer in self.informers:
            if informer.kind == kind and not (informer.namespace or informer.query or informer.metadata_only):
                share(informer, sink, Selection.of(namespace, query or {}))
                return informer
        if optional:
            return self._discovery.follow(kind, sink, namespace=namespace, query=query, metadata_only=metadata_only)
        informer = Informer(
            self._api, kind, sink, namespace=namespace, query=query, rng=self._rng, metadata_only=metadata_only
        )
        self._built_in.append(informer)
        return informer

    @property
    def synced(self) -> bool:
        """Whether every kind has been listed once, apart from optional ones that cannot be."""
        self._synced = self._synced or all(informer.synced for informer in self._awaited)
        return self._synced

    @property
    def problem(self) -> str:
        problems = (informer.problem for informer in self._awaited if informer.problem)
        unlisted = (f"listing {informer.kind}" for informer in self._awaited if not informer.synced)
        return next(problems, "") or next(unlisted, "")

    @property
    def _awaited(self) -> list[Informer]:
        return [each for each in self.informers if str(each.kind) not in self._state.unreadable.kinds]

    async def relist(self) -> None:
        """List pods and Volcano's PodGroups again, since binds and admissions are written to them."""
        await asyncio.gather(self._relist_pods(), self._groups[GroupApi.VOLCANO].resync())

    async def _relist_pods(self) -> None:
        self._pods_wanted.set()  # In one step with the request, so that the first list is the one that counts.
        await self._pods.resync()

    async def run(self) -> None:
        for informer in self.informers:
            informer.ends_on_restore = True
        jobs = self._groups[GroupApi.JOB]  # Every cluster serves them.
        optional: list[Informer] = [
            each for each in self.informers if isinstance(each, OptionalInformer) and each is not jobs
        ]
        essential = [each for each in self.informers if each not in optional]
        availability = Availability(self._state, essential, optional, self._changed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(availability.run(), name="find unreadable kinds")
            for informer in self._built_in:
                tasks.create_task(informer.run(), name=f"follow {informer.kind}")
            tasks.create_task(self._discovery.run(), name="discovery")
            tasks.create_task(self._seek_upstream_groups(), name="seek Kubernetes' own PodGroups")
            # Only a list made after joining the ledger counts, and one list of the pods is enough for a start.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT_FOR_PODS):
                    await self._pods_wanted.wait()
            await self._pods.run()

    def _pod(self, uid: str, obj: Object | None) -> None:
        if obj:
            self._state.put_pod(pod := read_pod(obj, self._scheduler_names))
            if pod.membership and pod.membership.gang.family == upstream.FAMILY:
                self._upstream_wanted.set()
        else:
            self._state.remove_pod(uid)

    def _node(self, name: str, obj: Object | None) -> None:
        node = None
        try:
            node = read_node(obj) if obj else None
        finally:  # A node that cannot be read takes no pods: its last good record may be untrue.
            inventory = vgpu.read_cards(obj) if obj and node else None
            self._state.cards.publish(f"Node {name}", inventory)
            if node:
                self._state.nodes.put(vgpu.with_shares(node, inventory) if inventory else node)
            else:
                self._state.nodes.remove(name)

    def _namespace(self, name: str, obj: Object | None) -> None:
        self._state.put_namespace(name, read_namespace(obj) if obj else None)

    def _priority_class(self, name: str, obj: Object | None) -> None:
        self._state.put_priority_class(name, read_priority_class(obj) if obj else None)

    def _budget(self, key: str, obj: Object | None) -> None:
        namespace, _, name = key.partition("/")
        self._state.put_budget(namespace, name, read_budget(obj) if obj else None)

    def _storage(self, record: type[stored.StorageRecord], read: Callable[[Object], stored.StorageRecord]) -> Store:
        return lambda key, obj: self._state.storage.put(record, key, read(obj) if obj else None)

    def _group(self, api: GroupApi) -> Store:
        def store(key: str, obj: Object | None) -> None:
            namespace, name, *uid = key.split("/")
            gang = group_key(namespace, name, api, *uid)
            self._note_on_hold(f"{api}/{key}", obj)
            if api is GroupApi.JOB:
                self._state.put_job_terms(uid[0], read_job_terms(Fields(obj or {})))
            wanted = obj and (api is not GroupApi.JOB or upstream.is_awaited(Fields(obj)))
            group, known = read_pod_group(obj, api) if obj and wanted else None, self._state.gangs.by_key.get(gang)
            if api is not GroupApi.JOB or group != (known.groups.get(api) if known else None):
                self._state.put_group(gang, api, group)
            if api in upstream.APIS and obj is None:
                self._upstream_wanted.set()

        return store

    def _note_on_hold(self, key: str, obj: Object | None) -> None:
        was = self._on_hold.pop(key, None)
        if obj and (obj["metadata"].get("annotations") or {}).get(HOLD_ANNOTATION) == "true":
            self._on_hold[key] = _uid(obj)
        if was != self._on_hold.get(key):
            self._state.on_hold = set(self._on_hold.values())
            self._state.review_jobs()

    async def _seek_upstream_groups(self) -> None:
        """Look for Kubernetes' own PodGroups.

        An upgrade of the cluster brings these kinds, or another version of them, and no CRD tells of it."""
        informers = [self._groups[api] for api in upstream.APIS]
        while await self._upstream_wanted.wait():
            await asyncio.sleep(_SEEK_EVERY)
            self._upstream_wanted.clear()
            if not any(each.served for each in informers):
                for informer in informers:
                    informer.relist()
                if any(key.family == upstream.FAMILY for key in self._state.gangs.by_key):
                    self._upstream_wanted.set()


def _uid(obj: Object) -> str:
    return str(obj["metadata"]["uid"])


def _name_and_uid(obj: Object) -> str:
    return f"{_name(obj)}/{_uid(obj)}"


def _name(obj: Object) -> str:
    metadata = obj["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else str(metadata["name"])
