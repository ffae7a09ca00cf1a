"""Creates a Workload for each queued job, writes the planner's decisions to it, and starts and stops the job."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cache.model.reservation import PreemptionReason, Reservation
from cache.model.workload import Admission
from cache.state.amendments import as_it_runs, pods_to_give_up
from controlplane.controllers.context import Context
from controlplane.controllers.workloads import transitions
from controlplane.controllers.workloads.decider import Reconciliation
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.intake import Intake
from controlplane.controllers.workloads.inventory import Inventory
from controlplane.controllers.workloads.places import places_of
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.runner import StepInputs
from controlplane.controllers.workloads.sources import Sources
from controlplane.controllers.workloads.step_queue import StepQueue
from controlplane.controllers.workloads.steps import Event, Lane, Step
from controlplane.controllers.workloads.ungater import Ungater
from controlplane.controllers.workloads.upkeep import spelt
from controlplane.controllers.workloads.writer import Writer
from controlplane.runtime.pulse import Pulse, wall
from watchers.api.protocol import ApiError
from watchers.workloads import conditions as types
from watchers.workloads.defaults import Defaults
from watchers.workloads.kinds import WORKLOADS, JobKind
from watchers.workloads.members import Key
from watchers.workloads.mirror import unpack

_EVICTION_TRIES = 5


class WorkloadServices(NamedTuple):
    """The parts that the admission check controllers share, so that they need no watches of their own."""

    inventory: Inventory
    facts: Facts
    writer: Writer
    served: Callable[[JobKind], bool]


class Known(NamedTuple):
    inventory: Inventory
    facts: Facts
    defaults: Defaults


class WorkloadController:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._steps = StepQueue(
            self._decide, self._take, after_pass=self._after_pass, object_of=lambda key: self._inventory.object_of(key)
        )
        self._inventory: Inventory = Inventory(self._steps.enqueue)
        self._facts = Facts(self._state.queues)
        self._ungater = Ungater(context, self._inventory, self._may_write)
        self._intake = Intake(self._state)
        self._sources = Sources(context, self._inventory, self._facts, self._intake, self._facts_changed)
        self._writer = Writer(context, self._sources.mirrors, self._complain)
        self._accounts = self._state.queues.accounts
        self._resharded, self._shrinking = Pulse(), asyncio.Lock()
        context.on_reshard.append(self._reshard)
        context.state.unreadable.on_change.append(self._reshard)
        self._state.queues.on_configure.append(lambda: self._steps.enqueue(()))

    @property
    def busy(self) -> bool:
        """Whether jobs wait to be created, started or stopped, so that events should give way."""
        return self._steps.busy

    @property
    def known(self) -> Known:
        """The inventory, the lookups and the defaults, for answers that must see jobs as this controller does."""
        return Known(self._inventory, self._facts, self._sources.defaults)

    def foresee(self, key: Key, complain: Callable[[Event], None]) -> Step | None:
        """Return the next step as the key's owning replica would decide it, without writing anything."""
        inputs = StepInputs(self._facts, wall(), lambda _: None, complain, partial(places_of, self._state))
        return Reconciliation(key, self._inventory, inputs, replace(self._context, owns=lambda _: True)).step()

    def share(self) -> WorkloadServices:
        return WorkloadServices(self._inventory, self._facts, self._writer, self._sources.served)

    async def run(self) -> None:
        for informer in self._sources.informers:
            await informer.wait_synced()
        await self._resharded.until(lambda: self._context.may_write() or self._context.settings.dry_run)
        self._state.advance(wall())  # Before the queues are set up, every job would seem to have none.
        self._context.wake()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._ungater.run(), name="topology gates")
            await self._steps.run()

    async def relist(self) -> None:
        await self._sources.workloads.resync()

    async def admit(self, assumed: Reservation) -> bool:
        """Write the admission, update the cluster state, and return whether it was written.

        Raise ApiError if the write may yet succeed."""
        admission = assumed.admission
        assert admission

        def reserve(record: Record) -> Step:
            if record.reserved:
                return self._amended(record, admission)
            account = self._state.queues.accounts.get(admission.queue)
            if admission.queue and account is None:  # Its checks are unknown.
                return transitions.fence(record, f"{admission.queue} does not exist")
            checks = transitions.applying(account.queue.checks, admission) if account else []
            return transitions.reserve(record, spelt(self._state, admission), checks)

        is_written = await self._write_fenced(assumed, reserve)
        return is_written and bool((record := self._record(assumed.uid)) and record.reserved)

    async def abort(self, assumed: Reservation, cause: str) -> None:
        """Change the Workload's version, so that the assumed admission can never be written."""
        await self._write_fenced(assumed, lambda record: transitions.fence(record, cause))

    async def evict(self, uid: str, reason: PreemptionReason, message: str) -> None:
        """Mark the Workload as preempted, unless it has no quota or is already giving it up."""
        quota_reserved_at = None
        for _ in range(_EVICTION_TRIES):
            record = self._record(uid)
            if not (self._may_write() and record and record.reserved) or record.evicted or record.finished:
                return
            since = record.conditions[types.QUOTA_RESERVED].since
            if quota_reserved_at not in (None, since):  # The decision was about an earlier admission.
                return
            quota_reserved_at = since
            if await self._try(record, transitions.preempt(record, reason, message)):
                return
        raise ApiError(0, "the Workload kept changing while it was being evicted")

    async def shrink(self, uid: str) -> bool:
        """Take the places of the pods that are victims out of the admission. Return whether none is left in it."""
        async with self._shrinking:
            async with self._context.ledger_lock:
                state, record = self._state, self._record(uid)
                workload = state.workloads.by_uid.get(uid)
                if not (workload and record and (victims := pods_to_give_up(state, workload))):
                    return True
            admission, message = as_it_runs(state, workload, victims), f"It gives up {len(victims)} of its pods"
            step = transitions.amend(record, spelt(state, admission), "Shrunk", message)
            return self._may_write() and await self._try(record, step)

    def note(self, uids: Iterable[str]) -> None:
        """Reconcile those of these Workloads whose rejection has changed or whose node assignments have expired."""
        keys = []
        for stored in filter(None, map(self._inventory.workloads.get, uids)):
            told, rejection = stored.told, self._context.reason(stored.uid)
            is_due = rejection.outdates(told) if rejection and told else rejection or self._has_news(stored.uid)
            if is_due:
                keys.append(stored.key)
        if keys:
            self._steps.enqueue(keys)

    def _reshard(self) -> None:
        self._steps.enqueue(self._inventory.every_key())
        self._resharded.notify()

    def _has_news(self, uid: str) -> bool:
        """Return whether the Workload lacks nodes or says so, or its pods never came."""
        state, workload = self._state, self._state.workloads.by_uid.get(uid)
        lacks = uid in state.repairs.lacking or uid in state.repairs.stuck or bool(workload and workload.says_it_lacks)
        return lacks or state.workloads.pods_never_came(uid)

    async def _write_fenced(self, assumed: Reservation, edit: Callable[[Record], Step]) -> bool:
        """Edit the Workload if it still has the version that was planned on. Return whether the edit was written."""
        stored = self._inventory.workloads.get(assumed.uid)
        if stored is None or stored.version < assumed.version:
            await self._writer.refresh(WORKLOADS, assumed.namespace, assumed.name, assumed.uid)
        if (record := self._record(assumed.uid)) is None:
            self._state.remove_workload(assumed.uid)
            self._context.wake()
            return False
        return record.precondition.version == assumed.version and await self._try(record, edit(record))

    async def _try(self, record: Record, step: Step) -> bool:
        """Take the step at once and return True. If the Workload has changed, read it again and return False."""
        try:
            with self._steps.making_way():
                await self._writer.take(step)
        except ApiError as error:
            if not error.stale:
                raise
            await self._writer.refresh(WORKLOADS, record.namespace, record.name, record.uid)
            return False
        return True

    def _record(self, uid: str) -> Record | None:
        stored = self._inventory.workloads.get(uid)
        return Record(unpack(stored.packed), wall()) if stored else None

    def _amended(self, record: Record, admission: Admission) -> Step:
        workload, pods = self._state.workloads.by_uid[record.uid], sum(each.size for each in admission.sets)
        before = {node for each in (workload.admission.sets if workload.admission else ()) for node, _ in each.nodes}
        new = sorted({node for each in admission.sets for node, _ in each.nodes} - before)
        if pods > sum(record.admitted_sizes.values()):
            return transitions.amend(record, spelt(self._state, admission), "Grown", f"It now has {pods} pods")
        message = f"Its lost pods have new places{': ' if new else ''}{', '.join(new[:8])}"
        return transitions.amend(record, spelt(self._state, admission), "Repaired", message)

    def _may_write(self) -> bool:
        return self._context.may_write() and not self._context.rivals.kueue

    def _decide(self, key: Key) -> Step | None:
        moments: list[float] = []
        inputs = StepInputs(
            self._facts,
            wall(),
            moments.append,
            self._complain,
            partial(places_of, self._state),
            self._inventory.made_by,
        )
        step = None
        self._facts.begin(key)
        try:
            step = Reconciliation(key, self._inventory, inputs, self._context).step() if self._may_write() else None
        finally:
            self._facts.begin(None)
            expected = step and step.lane is Lane.CREATE and not self._steps.is_failing(key)
            self._intake.expect(key, step.rank if step and expected else None)
        if moments:
            self._steps.enqueue_after(key, min(moments) - inputs.now)
        return step

    async def _take(self, key: Key, step: Step) -> None:
        try:
            if self._may_write():
                await self._writer.take(step)
        finally:
            self._intake.expect(key, None)

    def _after_pass(self) -> float | None:
        if self._accounts is not self._state.queues.accounts:
            self._accounts = self._state.queues.accounts
            self._facts_changed()
        if self._intake.release():
            self._context.wake()
        return self._intake.deadline

    def _facts_changed(self) -> None:
        self._steps.enqueue(self._facts.outdated())

    def _complain(self, notice: Event) -> None:
        uid, inventory = notice.regarding.uid, self._inventory
        if (uid in inventory.members or uid in inventory.workloads) and inventory.complaints.get(uid) != notice.note:
            inventory.complaints[uid] = notice.note
            self._writer.post(notice)
