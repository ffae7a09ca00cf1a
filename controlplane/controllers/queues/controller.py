"""Watches the queue objects, configures the cluster state from them, and keeps their status up to date."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from cache import faults
from cache.model.gang import GroupApi
from cache.model.queue import Problem, QueueId, QueueRef, QueueSetup, Via
from controlplane.controllers.context import Context
from controlplane.controllers.queues.commands import Commands
from controlplane.controllers.queues.reports import Reports
from controlplane.controllers.queues.rivals import RivalWatcher
from controlplane.controllers.queues.spelling import ignored_field
from controlplane.controllers.queues.stored import Report, StoredQueue, patch_status, status_patch
from controlplane.kube.requests import patch_at
from controlplane.kube.writers.events import Regarding
from watchers.api.protocol import ApiError, Object
from watchers.informers.discovery import OptionalInformer
from watchers.informers.store import NameSink
from watchers.queues import queue_kinds
from watchers.queues.catalog import READERS, Catalog
from watchers.queues.queue_kinds import Key, QueueKind
from watchers.readers.gangs import group_kind

log = logging.getLogger(__name__)

_INTERVAL = 1.0
_MOST_RECOUNTS = 20
"""The limit on writes per interval that change only counts, so that busy queues leave the API server to their jobs."""
LEFT_FINALIZERS = ("kueue.x-k8s.io/resource-in-use", "scheduling.volcano.sh/namespacequeue-protection")
_WITH_GENERATION = (queue_kinds.CLUSTER_QUEUE, queue_kinds.LOCAL_QUEUE, queue_kinds.NAMESPACE_QUEUE)


class QueueController:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._catalog = Catalog(context.settings.fair_sharing)
        self.problems = self._catalog.problems
        self._stored: dict[Key, StoredQueue] = {}
        self._reports = Reports(self._state, self._catalog, self._stored)
        self._due: set[Key] = set()
        self._all_due = False
        self._lagging: OrderedDict[Key, None] = OrderedDict()
        """Objects whose counts may be out of date, oldest first."""
        self._warned: dict[Key, tuple[str, Problem]] = {}
        self._misspelt: dict[Key, Problem | None] = {}
        self._pruned: dict[Key, set[str]] = {}
        """Status fields that the installed CRD prunes."""
        self._lists_checked = 0
        self._old_versions: list[str] = []

        sinks = {kind: NameSink(partial(self._store, kind), self._reached) for kind in READERS}
        self._informers = {kind: context.follow(kind.api, sink) for kind, sink in sinks.items()}
        context.follow(group_kind(GroupApi.VOLCANO), self._reports.groups)
        self._rival_watcher = RivalWatcher(context)
        Commands(context)
        self._state.queues.source = self._take_setup
        context.on_reshard.append(self._review_all)
        context.state.unreadable.on_change.append(self._review_all)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_INTERVAL)
            with faults.contained("reconciling"):
                self._rival_watcher.review()
                if self._context.may_write():
                    await self._review()
                await self._check_version()

    def _store(self, kind: QueueKind, namespace: str, name: str, obj: Object | None) -> None:
        key = Key(kind, (namespace or "default") if kind.namespaced else "", name)
        if obj:
            self._catalog.file(key, obj)
            self._stored[key], self._misspelt[key] = StoredQueue.read(obj), ignored_field(key, obj)
            self._due.add(key)
        else:
            self._catalog.drop(key)
            for table in (self._stored, self._warned, self._misspelt, self._pruned, self._lagging):
                table.pop(key, None)
            self._due.discard(key)

    def _reached(self) -> None:
        if self._catalog.stale:
            self._context.wake()

    def _take_setup(self) -> QueueSetup | None:
        # Even a change that leaves the setup as it is can alter a status, such as which tree has no effect.
        self._all_due |= self._catalog.stale
        return self._rival_watcher.restrict(self._catalog.take())

    def _review_all(self) -> None:
        self._all_due = True

    async def _review(self) -> None:
        """Apply a new setup, then post the patches that are due. Those that change only counts are rate-limited."""
        if setup := self._take_setup():
            self._state.queues.configure(setup)
            self._context.wake()
        self._collect()
        due, self._due = self._due, set()
        for number, key in enumerate(sorted(due), 1):
            with faults.contained("reconciling"):
                if patch := self._next_write(key):
                    if "metadata" in patch or self._writable_fields(key, patch["status"]) & {"conditions", "state"}:
                        self._post(key)
                    else:
                        self._lagging[key] = None
            await _yield_at(number)
        posted = 0
        while self._lagging and posted < _MOST_RECOUNTS:
            key, _ = self._lagging.popitem(last=False)
            if self._next_write(key):
                posted += 1
                self._post(key)
            await _yield_at(len(self._lagging))

    def _post(self, key: Key) -> None:
        self._lagging.pop(key, None)
        self._context.outbox.post_status(key, partial(self._write, key))

    def _collect(self) -> None:
        """Update the counts, and mark the objects that show them."""
        reports, touched = self._reports, self._state.queues.take_touched()
        everything, self._all_due = self._all_due, False
        if everything:
            self._due.update(self._stored)
            touched.update(reports.workloads.refs, self._state.workloads.by_ref)
        queues = {each for each in touched if isinstance(each, str)}
        recounted: list[Key] = []
        for ref in touched:
            if isinstance(ref, QueueRef) and ref.via is Via.LOCAL_QUEUE:
                queues |= reports.workloads.recount(ref)
                recounted.append(Key(queue_kinds.LOCAL_QUEUE, ref.namespace, ref.name))
        queues |= reports.groups.touched
        reports.groups.touched.clear()
        recounted += filter(None, map(self._catalog.declaring, self._with_ancestors(queues)))
        self._lagging.update(dict.fromkeys(sorted(recounted)))

    def _with_ancestors(self, queues: Iterable[QueueId]) -> set[QueueId]:
        found: set[QueueId] = set()
        for name in queues:
            while name not in found and (account := self._state.queues.accounts.get(name)):
                found.add(name)
                name = account.queue.parent
        return found

    def _report(self, key: Key) -> Report | None:
        """Return the status that the object should have, or None if this replica is not to write it now."""
        context, rivals, group = self._context, self._context.rivals, key.kind.group
        rivalled = {queue_kinds.KUEUE: rivals.kueue, queue_kinds.VOLCANO: rivals.volcano_scheduler}.get(group)
        if key not in self._stored or rivalled:
            return None
        if any(kind.startswith(f"{group}/") for kind in self._state.unreadable.kinds):  # Its counts would be wrong.
            return None
        if self._catalog.stale:
            self._due.add(key)
            return None
        if not (context.may_write() and context.owns(self._reports.shard(key))):
            return None
        report = self._reports.of(key)
        if group == queue_kinds.VOLCANO and rivals.volcano_controller:
            return Report({"allocated": report.status["allocated"]}, problem=report.problem, in_use=True)
        return report

    def _next_write(self, key: Key) -> Object | None:
        """Return a patch of either the metadata or the status. Its watch event leads to the next patch."""
        if (report := self._report(key)) is None:
            return None
        stored = self._stored[key]
        self._warn(key, stored, report.problem or self._misspelt.get(key))
        if stored.leaving and not report.in_use and key not in self._catalog.assembly(key.kind).needed:
            kept = [each for each in stored.finalizers if each not in LEFT_FINALIZERS]
            if len(kept) < len(stored.finalizers):
                return {"metadata": {"finalizers": kept}}
        if report.metadata:
            return {"metadata": report.metadata}
        patch = status_patch(stored, report, with_generation=key.kind in _WITH_GENERATION)
        return {"status": patch} if self._writable_fields(key, patch) else None

    def _writable_fields(self, key: Key, status: Object) -> set[str]:
        return status.keys() - self._pruned.get(key, set())

    async def _write(self, key: Key) -> None:
        if not (patch := self._next_write(key)):
            return
        api, version = self._context.api, self._stored[key].version
        if "metadata" in patch:
            await patch_at(api, key.path, version, patch)
            return
        kept = StoredQueue.read(await patch_status(api, key.path, version, patch["status"])).status
        pruned = {name for name, value in patch["status"].items() if value is not None} - kept.keys()
        if pruned and key in self._stored:
            self._pruned.setdefault(key, set()).update(pruned)

    def _warn(self, key: Key, stored: StoredQueue, problem: Problem | None) -> None:
        if problem is None or stored.leaving:
            self._warned.pop(key, None)
        elif self._warned.get(key) != (stored.uid, problem):
            self._warned[key] = stored.uid, problem
            if not stored.says(problem):
                regarding = Regarding(key.kind.api.api_version, key.kind.name, key.namespace, key.name, stored.uid)
                self._context.events.post(regarding, problem.reason, "Validating", problem.message, warns=True)

    async def _check_version(self) -> None:
        """Log an error if Kueue's CRDs are too old, since the cluster would simply seem to have no queues."""
        informer = self._informers[queue_kinds.CLUSTER_QUEUE]
        if not isinstance(informer, OptionalInformer) or informer.served or informer.lists == self._lists_checked:
            return
        self._lists_checked = informer.lists
        with suppress(ApiError):
            group = await self._context.api.call("GET", f"/apis/{queue_kinds.KUEUE}", timeout=5)
            served = [each.get("version") for each in group.get("versions") or ()]
            if served and queue_kinds.CLUSTER_QUEUE.version not in served and served != self._old_versions:
                self._old_versions = served
                message = "Kueue's CRDs do not serve v1beta2, so Rouse sees none of its objects; upgrade the CRDs"
                log.error(message, extra={"served": served})


async def _yield_at(number: int) -> None:
    if number % 100 == 0:
        await asyncio.sleep(0)
