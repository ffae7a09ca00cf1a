"""Frees what only Rouse would have freed, and tells the work that nobody will start now."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random

from controlplane.cli.uninstall.objects import listed, remove, title
from controlplane.controllers.context import Rivals
from controlplane.controllers.queues.controller import LEFT_FINALIZERS
from controlplane.controllers.workloads.steps import regarding
from controlplane.kube.writers.events import Events
from controlplane.kube.writers.outbox import Outbox
from controlplane.runtime.settings import Settings
from watchers.api.kinds import PODS
from watchers.api.protocol import Api, ApiError, Kind, Object
from watchers.queues import queue_kinds
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.conditions import read_conditions
from watchers.workloads.kinds import KINDS, WORKLOADS, JobKind

REASON = "RouseUninstalled"

_AT_ONCE = 16
_OF_KUEUE = (
    queue_kinds.FLAVOR,
    queue_kinds.CLUSTER_QUEUE,
    queue_kinds.LOCAL_QUEUE,
    queue_kinds.COHORT,
    queue_kinds.CHECK,
    queue_kinds.TOPOLOGY,
)
_OF_VOLCANO = (queue_kinds.VOLCANO_QUEUE, queue_kinds.NAMESPACE_QUEUE)
_GATES = ({"name": kueue_keys.ADMISSION_GATE}, {"name": kueue_keys.TOPOLOGY_GATE})
_GATED = "Nobody will lift its scheduling gate: remove that, or delete the pod"
_UNBOUND = "Nobody will bind it: make it again with another schedulerName"
_SUSPENDED = "Nobody will admit it: resume it yourself, or delete it"
_MAKES_GATED = f"Any further pod of it will stay behind the gate {kueue_keys.TOPOLOGY_GATE}"


class Leftovers:
    """Sweeps the cluster once. A running Kueue or Volcano takes over its own finalizers, gates and jobs."""

    def __init__(self, api: Api, settings: Settings, rivals: Rivals, *, lift_gates: bool) -> None:
        self._api, self._settings, self._rivals, self._lift_gates = api, settings, rivals, lift_gates
        self._outbox = Outbox(binds_queued=bool)
        self._events = Events(api, self._outbox, controller=settings.instance, identity="uninstall", rng=Random())
        self._unadmitted: set[str] = set()
        """The uids of jobs."""
        self._done = Counter[str]()
        self._waiting: list[str] = []
        self.failures: list[str] = []

    async def sweep(self) -> list[str]:
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._outbox.run())
            await self._each(PODS, self._pod)
            queues = [
                *(() if self._rivals.kueue else _OF_KUEUE),
                *(() if self._rivals.volcano_controller else _OF_VOLCANO),
            ]
            for queue_kind in queues:
                await self._each(queue_kind.api, partial(self._drop_finalizers, queue_kind.api))
            if not self._rivals.kueue:
                await self._each(WORKLOADS, self._workload)
                for kind in filter(lambda kind: kind.suspend, KINDS):
                    await self._each(kind.api, partial(self._job, kind))
            while self._outbox:
                await asyncio.sleep(0.05)
            sending.cancel()
        if self._outbox.dropped:
            self._done["events that could not be written"] = self._outbox.dropped
        return [*(f"{what}: {count}" for what, count in self._done.items()), *sorted(self._waiting)]

    async def _each(self, kind: Kind, act: Callable[[Object], Awaitable[None]]) -> None:
        """Act on every object of a kind.

        One object or kind that fails does not keep the others from being freed."""
        turns = asyncio.Semaphore(_AT_ONCE)

        async def attempt(obj: Object) -> None:
            try:
                await act(obj)
            except ApiError as error:
                self.failures.append(f"{title(obj)}: {error}")
            finally:
                turns.release()

        async with asyncio.TaskGroup() as tasks:
            try:
                async for obj in listed(self._api, kind):
                    await turns.acquire()
                    tasks.create_task(attempt(obj))
            except ApiError as error:
                self.failures.append(f"{kind}: {error}")

    async def _drop_finalizers(self, kind: Kind, obj: Object) -> None:
        if await remove(self._api, kind, obj, "metadata", "finalizers", (*LEFT_FINALIZERS, kueue_keys.POD_FINALIZER)):
            self._done["objects freed of Kueue's or Volcano's finalizer"] += 1

    async def _pod(self, pod: Object) -> None:
        if not self._rivals.kueue:
            await self._drop_finalizers(PODS, pod)
        spec = pod["spec"]
        if spec.get("nodeName") or pod["status"].get("phase") != "Pending" or "deletionTimestamp" in pod["metadata"]:
            return
        if not self._rivals.kueue and any(gate in _GATES for gate in spec.get("schedulingGates", ())):
            if not self._lift_gates:
                self._tell(pod, _GATED)
                return
            await remove(self._api, PODS, pod, "spec", "schedulingGates", _GATES)
            self._done["pods whose gate was lifted"] += 1
        taken_over = spec["schedulerName"] == "volcano" and self._rivals.volcano_scheduler
        if spec["schedulerName"] in self._settings.scheduler_names and not taken_over:
            self._tell(pod, _UNBOUND)

    async def _workload(self, workload: Object) -> None:
        conditions = read_conditions(Fields(workload).child("status"))
        if not (conditions["Admitted"].holds or conditions["Finished"].holds):
            self._unadmitted.update(owner["uid"] for owner in workload["metadata"].get("ownerReferences", ()))
        await self._drop_finalizers(WORKLOADS, workload)

    async def _job(self, kind: JobKind, job: Object) -> None:
        metadata = job["metadata"]
        added = metadata.get("annotations", {}).get(kueue_keys.ADDITIONS_ANNOTATION, "")
        if metadata["uid"] in self._unadmitted:
            self._tell(job, _SUSPENDED)
        elif kueue_keys.TOPOLOGY_GATE in added and not kind.finished(Fields(job)):
            self._tell(job, _MAKES_GATED)

    def _tell(self, obj: Object, fate: str) -> None:
        self._events.post(regarding(obj), REASON, "Uninstalling", f"Rouse has been uninstalled. {fate}.", warns=True)
        self._waiting.append(f"left waiting: {title(obj)}. {fate}.")
