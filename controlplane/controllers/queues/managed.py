"""Maintains a flavor for each kind of hardware and three priority classes, and undoes others' edits of them."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from cache import faults
from controlplane.controllers.context import Context
from controlplane.controllers.queues.managed_catalog import (
    FIXED,
    FLAVORS,
    KIND_NAMES,
    MANAGED_BY,
    WHY,
    ManagedObject,
    item_of,
    models,
)
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import Pulse, now
from watchers.api.protocol import ApiError, Kind, Object
from watchers.backoff import Backoff
from watchers.informers.discovery import OptionalInformer
from watchers.informers.informer import Informer
from watchers.informers.store import NameSink
from watchers.queues.queue_kinds import CLUSTER_QUEUE, COHORT
from watchers.readers.fields import Fields

log = logging.getLogger(__name__)

SHARD = ":managed"
LOOK_EVERY = 1.0  # seconds between looks at the version of the nodes' labels
LINGER = 60.0  # seconds for which a flavor outlives its last node, and between checks of whether a queue names it


class _Own(NamedTuple):
    item: ManagedObject
    uid: str


class _ObjectsOfKind(NameSink):
    """A sink of flavors or of priority classes, which remembers those that Rouse manages."""

    def __init__(self, api: Kind, instance: str, changed: Callable[[], None]) -> None:
        super().__init__(self._store)
        self._api, self._instance, self._changed = api, instance, changed
        self.found: dict[str, Object] = {}
        self.own: dict[str, _Own] = {}
        """The objects that were managed when last seen intact. They may since be unlabelled or deleted."""

    def _store(self, _: str, name: str, obj: Object | None) -> None:
        self._changed()
        if obj is None:
            self.found.pop(name, None)
            return
        uid = obj["metadata"]["uid"]
        if name not in self.own or self.own[name].uid != uid:
            self.own.pop(name, None)
            if item := item_of(self._api, obj, self._instance):
                self.own[name] = _Own(item, uid)
        marked = obj["metadata"].get("labels", {}).get(MANAGED_BY) == self._instance
        self.found[name] = obj if marked or name in self.own else {"metadata": {"name": name, "uid": uid}}


class Managed:
    def __init__(self, context: Context) -> None:
        self._context, self._instance = context, context.settings.instance
        self._pulse = Pulse()
        self._due = True
        self._nodeless: dict[str, float] = {}
        """Flavors without nodes, and when to check again whether they may be deleted."""
        self._taken: set[str] = set()
        """The uids of users' objects that have been reported as having a managed name."""
        self._complained = False
        self._by_kind: dict[Kind, _ObjectsOfKind] = {}
        if context.settings.managed_resources:
            self._by_kind = {api: _ObjectsOfKind(api, self._instance, self._changed) for api in KIND_NAMES}
            context.on_reshard.append(self._changed)
        self._informers = {api: context.follow(api, objects) for api, objects in self._by_kind.items()}

    def _changed(self) -> None:
        self._due = True
        self._pulse.notify()

    @property
    def _acting(self) -> bool:
        context = self._context
        return context.may_write() and context.owns(SHARD) and not context.rivals.kueue

    async def run(self) -> None:
        backoff, seen, retry_at = Backoff(0.5, 60, self._context.rng), None, None
        while self._by_kind:
            served = [api for api, each in self._informers.items() if _served(each)]
            state = (self._context.state.nodes.traits.version, served)
            timers = [*self._nodeless.values(), *filter(None, [retry_at])]
            if self._acting and (self._due or state != seen or any(due <= now() for due in timers)):
                self._due, seen, retry_at = False, state, None
                succeeded = False
                with faults.contained("reconciling"):
                    succeeded = await self._reconcile(served)
                if succeeded:
                    backoff.reset()
                else:
                    retry_at = now() + backoff.next()
                # Bounds the cost of a stream of node changes, and of a quarrel with another controller.
                await asyncio.sleep(LOOK_EVERY / 2)
            else:
                await self._pulse.wait(now() + LOOK_EVERY)

    async def _reconcile(self, served: list[Kind]) -> bool:
        """Reconcile every object, even if some fail, and return whether all succeeded."""
        wanted = self._wanted()
        own = self._by_kind[FLAVORS].own
        nodeless = [each.item for name, each in own.items() if (FLAVORS, name) not in wanted and FLAVORS in served]
        self._nodeless = {item.name: self._nodeless.get(item.name, now() + LINGER) for item in nodeless}
        succeeded = True
        for item in (*wanted.values(), *nodeless):
            if item.api not in served or not self._acting:
                continue
            try:
                if (item.api, item.name) in wanted or await self._outlives_nodes(item):
                    await self._keep(item)
            except ApiError as error:
                succeeded = False
                if not (error.stale or error.transient or self._complained):
                    self._complained = True
                    log.warning("cannot keep a managed resource", extra={"object": item.name, "cause": str(error)})
        self._complained &= not succeeded
        return succeeded

    def _wanted(self) -> dict[tuple[Kind, str], ManagedObject]:
        wanted = {(item.api, item.name): item for item in FIXED}
        own = {name: each.item for name, each in self._by_kind[FLAVORS].own.items()}
        for model in models(self._context.state.nodes.traits.nodes):
            plain, spare = model.flavors()
            taken = wanted.get((FLAVORS, plain.name)) or own.get(plain.name, plain)
            item = spare if spare.name in own or taken != plain else plain
            wanted[FLAVORS, item.name] = item
        return wanted

    async def _keep(self, item: ManagedObject) -> None:
        objects, call = self._by_kind[item.api], self._context.api.call
        found, own = objects.found.get(item.name), objects.own.get(item.name)
        if found is None:
            made = await call("POST", item.api.path(), item.manifest(self._instance, {}))
            if own:
                self._tell(item, made, "DeletionUndone", f"It was deleted and has been made again. {WHY}")
        elif not own and MANAGED_BY not in found["metadata"].get("labels", {}):
            if found["metadata"]["uid"] not in self._taken:
                self._taken.add(found["metadata"]["uid"])
                note = "Rouse would manage an object of this name, and leaves this one as it is"
                self._tell(item, found, "NameTaken", note, warns=False)
        elif not (item.describes(found, self._instance) or "deletionTimestamp" in found["metadata"]):
            await call("PUT", item.api.path(name=item.name), item.manifest(self._instance, found["metadata"]))
            self._tell(item, found, "EditUndone", f"An edit has been undone. {WHY}")

    async def _outlives_nodes(self, item: ManagedObject) -> bool:
        """Return whether a flavor without nodes is to be kept. If not, delete it."""
        objects = self._by_kind[FLAVORS]
        if item.name in objects.found and now() < self._nodeless[item.name]:
            return True
        self._nodeless[item.name] = now() + LINGER
        if await self._named_by_queue(item.name):
            return True
        own, found = objects.own.pop(item.name, None), objects.found.get(item.name)
        if own and found and "deletionTimestamp" not in found["metadata"]:
            try:
                await self._context.api.call(
                    "DELETE", FLAVORS.path(name=item.name), {"preconditions": {"uid": own.uid}}
                )
            except ApiError as error:
                if not error.stale:
                    objects.own.setdefault(item.name, own)
                    raise
        return False

    async def _named_by_queue(self, flavor: str) -> bool:
        accounts = self._context.state.queues.accounts.values()
        if any(quota.flavor == flavor for account in accounts for quota in account.queue.quotas):
            return True
        # The state may lag, and has no quotas for a queue that is invalid at the moment.
        for kind in (CLUSTER_QUEUE.api, COHORT.api):
            queues = (await unless_missing(self._context.api.call("GET", kind.path()))).get("items") or []
            groups = (group for queue in queues for group in Fields(queue).child("spec").children("resourceGroups"))
            if any(each.text("name") == flavor for group in groups for each in group.children("flavors")):
                return True
        return False

    def _tell(self, item: ManagedObject, obj: Object, reason: str, note: str, *, warns: bool = True) -> None:
        regarding = Regarding(item.api.api_version, KIND_NAMES[item.api], "", item.name, obj["metadata"]["uid"])
        self._context.events.post(regarding, reason, "Managing", note, warns=warns)


def _served(informer: Informer) -> bool:
    return informer.served if isinstance(informer, OptionalInformer) else informer.synced
