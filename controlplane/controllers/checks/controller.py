"""The base of the admission check controllers: their Active conditions, their Workloads, and their writes."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cache import faults
from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.checks.site import CreatedObjects
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.controllers.context import Context
from controlplane.controllers.queues.stored import QueueCondition, Report, StoredQueue, status_patch
from controlplane.controllers.workloads.controller import WorkloadServices
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.step_queue import StepQueue
from controlplane.controllers.workloads.steps import Precondition, Step, Write
from controlplane.kube.requests import patch_at
from controlplane.runtime.pulse import Pulse, wall
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError, Kind
from watchers.backoff import Backoff
from watchers.informers.discovery import Discovery
from watchers.queues.queue_kinds import CHECK, KUEUE
from watchers.readers.fields import quote
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.members import Key
from watchers.workloads.mirror import unpack

log = logging.getLogger(__name__)

_SHARD = ":checks"
_AGAIN = 1.0  # seconds


class Active(NamedTuple):
    """The Active condition of an AdmissionCheck or a MultiKueueCluster."""

    holds: bool
    reason: str
    message: str


class Moves(NamedTuple):
    """The writes that a reconciliation needs besides that of the Workload's status. All go out together."""

    writes: Sequence[Write] = ()
    preconditions: Sequence[Precondition] = ()


class WriteTarget(NamedTuple):
    """The cluster and the kind that a write goes to. The empty site stands for this cluster's Workloads and jobs."""

    site: str
    kind: Kind


class CheckController(ABC):
    name: str
    """The `controllerName` of its checks."""
    config_kind: str

    def __init__(self, context: Context, shared: WorkloadServices, checks: ConfigObjects) -> None:
        self.context, self.shared, self._checks = context, shared, checks
        self.steps = StepQueue(self.decide, self.take, after_pass=lambda: None, object_of=shared.inventory.object_of)
        self.discovery = Discovery(context.api, context.rng)
        self.names: set[str] = set()
        """The names of its AdmissionChecks."""
        self._pulse = Pulse()
        self._conditions = WorkQueue[None](self._write_conditions, backoff=Backoff(_AGAIN, _AGAIN))
        self._tables = [checks]
        self._outlook: object = None
        self._refusals: dict[Key, tuple[str, dict[WriteTarget, ApiError]]] = {}
        self.configs = self.follow(Kind(CHECK.api.api_version, f"{self.config_kind.lower()}s"))
        checks.listeners.append(self.requeue)
        context.on_reshard.append(self._reshard)
        context.state.unreadable.on_change.append(self._reshard)
        shared.inventory.listeners.append(self._workloads_changed)

    @abstractmethod
    def sites(self) -> dict[str, CreatedObjects]: ...

    @abstractmethod
    def active(self, config: str) -> Active | None:
        """Return the Active condition of a check with this existing configuration, or None until it is known."""

    @abstractmethod
    def moves(self, key: Key, case: CheckedWorkload | None) -> Moves:
        """Decide the writes for one Workload, without I/O. `case` is None if the Workload does not exist."""

    def conditions(self) -> Iterator[tuple[Kind, ConfigObjects, str, Active | None]]:
        """Yield the kind, table, name and Active condition of each object to report on. None is not written."""
        for name in sorted(self.names):
            config, problem = self.config_of(name)
            active = Active(False, "BadParametersRef", problem) if problem else self.active(config)
            if unseen := next((each.problem for each in self.discovery.informers if each.problem), ""):
                active = None if self.synced else Active(False, "Unreadable", unseen)
            yield CHECK.api, self._checks, name, active if self.synced or unseen else None

    def outlook(self) -> object:
        """Return what all decisions depend on besides the configuration. A change reconciles every Workload."""
        return None

    @property
    def synced(self) -> bool:
        return all(informer.synced for informer in self.discovery.informers)

    def follow(self, kind: Kind) -> ConfigObjects:
        self._tables.append(table := ConfigObjects(self.requeue))
        self.discovery.follow(kind, table)
        return table

    def config_of(self, check: str) -> tuple[str, str]:
        """Return the name of the check's configuration, and why it cannot be used."""
        reference = self._checks.spec(check).child("parameters")
        name = reference.required_text("name")
        for field, wanted in (("apiGroup", KUEUE), ("kind", self.config_kind)):
            if reference.text(field) != wanted:
                reference.reject(field, f"is not {wanted}")
        if name not in self.configs.objects:
            reference.reject("name", f"names no {self.config_kind} that exists")
        return name, reference.problem and f"AdmissionCheck {quote(check)}: {reference.problem}"

    def refusals(self, key: Key, case: CheckedWorkload) -> dict[WriteTarget, ApiError]:
        """Return the errors of the last refused writes for the Workload's current quota reservation."""
        reservation, refused = self._refusals.get(key, ("", {}))
        if reservation != case.reservation:
            self._refusals[key] = case.reservation, (refused := {})
        return refused

    def requeue(self) -> None:
        """Have the Active conditions and the outlook computed again."""
        self._conditions.add_after(None, 0.05)  # After the outlook, and not once for each of a burst of changes.
        self._pulse.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.discovery.run(), name="discovery for checks")
            self.requeue()
            tasks.create_task(self._conditions.run(), name="conditions of checks")
            tasks.create_task(self._follow_outlook(), name="outlook of checks")
            for informer in self.discovery.informers:
                await informer.wait_synced()
            await self.steps.run()

    def decide(self, key: Key) -> Step | None:
        context, stored = self.context, self.shared.inventory.workload(key)
        workload = context.state.workloads.by_uid.get(stored.uid) if stored else None
        shard = context.state.workload_shard(workload) if workload else key[0]
        hidden = context.state.unreadable.hides_job([workload.made_for.kind] if workload and workload.made_for else [])
        if hidden or not (self._may_write() and context.owns(shard)) or (stored and not workload):
            self._refusals.pop(key, None)
            return None
        moments: list[float] = []
        case = None
        if stored and workload:
            case = CheckedWorkload(
                Record(unpack(stored.packed), wall()), workload, self.shared.inventory.under(key), moments.append
            )
        if not (case and case.live):
            self._refusals.pop(key, None)
        writes, preconditions = self.moves(key, case)
        if moments:
            self.steps.enqueue_after(key, min(moments) - wall())
        if any(write.site for write in writes):  # A peer may have made these for a state that is not seen here yet.
            preconditions = [case.record.precondition if case else Precondition(WORKLOADS, *key), *preconditions]
        writes_workload = any(write.kind == WORKLOADS and not write.site for write in writes)
        # Any write would make an assumed admission fail, and that admission leads to another reconciliation.
        if case and context.state.reservations.assumed_for(case.record.uid) and not case.record.reserved:
            writes = [write for write in writes if write.site or write.kind != WORKLOADS]
            self.steps.enqueue_after(key, _AGAIN)
        elif case and case.edited and not writes_workload:
            return Step([*case.record.status_step().writes, *writes], case.notices, preconditions)
        return Step(writes, preconditions=preconditions) if writes else None

    async def take(self, key: Key, step: Step) -> None:
        """Confirm the step's preconditions and make its writes, each in its own cluster. Remember the refusals."""
        sites, writer = self.sites(), self.shared.writer
        named = {write.site for write in step.writes} | {precondition.site for precondition in step.preconditions}
        if not (self._may_write() and named <= {"", *sites}):
            return  # Whatever changed that has requeued the Workload.
        await writer.take(
            Step((), preconditions=[precondition for precondition in step.preconditions if not precondition.site])
        )
        for precondition in step.preconditions:
            if precondition.site:
                await sites[precondition.site].confirm(precondition)

        async def make(write: Write) -> None:
            target, refused = WriteTarget(write.site, write.kind), self._refusals.get(key, ("", {}))[1]
            try:
                if write.site:
                    await sites[write.site].write(write)
                else:
                    await writer.take(Step([write], step.notices if write.kind == WORKLOADS else ()))
            except ApiError as error:
                stale = write.method != "POST" and error.stale
                if not (error.transient or stale or target in refused):
                    refused[target] = error
                    self.steps.enqueue([key])
                raise
            if refused.pop(target, None):
                self.steps.enqueue([key])

        for failure in filter(None, await asyncio.gather(*map(make, step.writes), return_exceptions=True)):
            raise failure

    def _may_write(self) -> bool:
        return self.context.may_write() and not self.context.rivals.kueue

    def _workloads_changed(self, keys: Iterable[Key]) -> None:
        if concerned := [key for key in keys if self._concerns(key)]:
            self.steps.enqueue(concerned)

    def _concerns(self, key: Key) -> bool:
        stored = self.shared.inventory.workload(key)
        checked = stored is not None and stored.has_checks
        return checked or key in self._refusals or any(key in site.by_workload for site in self.sites().values())

    def _reshard(self) -> None:
        self._outlook = None
        self.requeue()

    async def _follow_outlook(self) -> None:
        """Reconcile every Workload of this check whenever a configuration or the outlook changes."""
        while True:
            spec = self._checks.spec
            self.names = {name for name in self._checks if spec(name).text("controllerName") == self.name}
            with faults.contained("reconciling"):
                if (outlook := ([table.edits for table in self._tables], self.outlook())) != self._outlook:
                    self._outlook = outlook
                    self._workloads_changed(self.shared.inventory.every_key())
                    self.steps.enqueue([key for site in self.sites().values() for key in site.by_workload])
            await self._pulse.wait()

    async def _write_conditions(self, _: None) -> bool:
        settled = self.synced
        for kind, table, name, active in list(self.conditions()):
            if active and name in table.objects and self._may_write() and self.context.owns(_SHARD):
                settled &= await self._write_condition(kind, table, name, active)
        return settled

    async def _write_condition(self, kind: Kind, table: ConfigObjects, name: str, active: Active) -> bool:
        stored = StoredQueue.read(table.objects[name])
        if patch := status_patch(stored, Report({}, (QueueCondition("Active", *active),)), with_generation=True):
            try:
                await patch_at(self.context.api, f"{kind.path(name=name)}/status", stored.version, {"status": patch})
            except ApiError as error:
                if not error.transient and not error.stale:
                    log.warning("could not write a condition", extra={"object": name, "cause": str(error)})
                return False
        return True
