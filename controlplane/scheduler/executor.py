"""What becomes of decisions: they are carried out, or in a dry run only reported."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from cache.ledger.entry import Entry
from cache.model.gang import JobKey
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.runtime.pulse import now, wall
from controlplane.scheduler.admitter import Admitter
from controlplane.scheduler.binder import Binder
from controlplane.scheduler.booking_keeper import BookingKeeper
from controlplane.scheduler.engine import Engine
from controlplane.scheduler.evictor import Evictor
from controlplane.scheduler.repairer import Repairer
from controlplane.scheduler.replication.members import Members
from controlplane.scheduler.reporter import Reporter
from controlplane.scheduler.rollback import Rollback
from controlplane.scheduler.time_limits import TimeLimits

log = logging.getLogger(__name__)


class Executor(Protocol):
    @property
    def free(self) -> bool:
        """Whether the workers can take more binds and admissions."""

    @property
    def queued(self) -> int:
        """How many binds and evictions are backed up."""

    def committed(self, entry: Entry) -> None: ...

    def reviewed(self, keys: Sequence[JobKey]) -> None:
        """Take note, after each scheduling cycle, of the jobs whose standing may have changed."""

    def reshard(self) -> None: ...

    async def run(self) -> None: ...


class ClusterExecutor:
    def __init__(
        self,
        context: Context,
        engine: Engine,
        members: Members,
        workloads: WorkloadController,
        *,
        epoch_is_current: Callable[[], bool],
        admitting: Callable[[], bool],
    ) -> None:
        api, state, events, size = context.api, context.state, context.events, context.settings.workers
        self._wake, self.outbox, self.events = context.wake, context.outbox, events
        self.workers = Binder(
            api, state, engine, members, events, size=size, may_write=epoch_is_current, on_progress=context.wake
        )
        self.rollback = Rollback(
            api, state, engine, events, self.workers, admitting=admitting, owns=members.owns, wake=context.wake
        )
        self.admitter = Admitter(context, engine, members, workloads, may_write=epoch_is_current)
        self.evictor = Evictor(context, workloads)
        self.repairer, self._bookings = Repairer(context), BookingKeeper(context, self.evictor)
        self._time_limits = TimeLimits(context)
        self._reporter = Reporter(context, engine.backlog)
        self._state, self._workloads, self._identity = state, workloads, members.identity

    @property
    def free(self) -> bool:
        return self.workers.free and self.admitter.free

    @property
    def finished(self) -> bool:
        return self.workers.finished and self.admitter.finished and self.evictor.finished

    @property
    def queued(self) -> int:
        return self.workers.queued + self.evictor.queued

    def committed(self, entry: Entry) -> None:
        assumed = entry.assumed
        self.workers.offer(each for each in assumed if not (each.admission or each.expires))
        self.admitter.offer(each for each in assumed if each.admission)
        self.evictor.spare(entry.assumed)
        self.evictor.offer(entry.waiting)
        for each in assumed:
            if each.expires:
                asyncio.get_running_loop().call_later(each.expires - wall(), self._expire, each)

    def _expire(self, assumed: Reservation) -> None:
        if self._state.reservations.assumed.get(assumed.uid) == assumed:
            self._state.reservations.remove(assumed)
            self._wake()

    def reviewed(self, keys: Sequence[JobKey]) -> None:
        self._reporter.note(keys)
        if uids := [key for key in keys if isinstance(key, str) and key in self._state.workloads.by_uid]:
            self._workloads.note(uids)
        self.rollback.start_overdue()

    def reshard(self) -> None:
        self.committed(Entry([each for each in self._state.reservations.in_ledger() if each.author != self._identity]))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.workers.run(), name="workers")
            tasks.create_task(self.admitter.run(), name="admitter")
            tasks.create_task(self.evictor.run(), name="evictor")
            tasks.create_task(self.repairer.run(), name="repairer")
            tasks.create_task(self._bookings.run(), name="bookings")
            tasks.create_task(self._time_limits.run(), name="time limits")
            tasks.create_task(self.rollback.run(), name="rollback")
            tasks.create_task(self._reporter.run(), name="reporter")
            await self.outbox.run()


class DryRunExecutor:
    """Logs decisions and binds nothing. A pod's room stays reserved until another scheduler binds it, or it goes."""

    free, queued = True, 0

    def __init__(self, state: ClusterState, engine: Engine) -> None:
        self._state, self._engine = state, engine
        self._said: dict[str, str] = {}
        self.binds = 0

    def committed(self, entry: Entry) -> None:
        for victim in (victim for reservation in entry.waiting for victim in reservation.victims if victim.reason):
            record = self._state.pods.get(victim.uid) or self._state.workloads.by_uid.get(victim.uid)
            if record and self._is_news(victim.uid, victim.message):
                name = f"{record.namespace}/{record.name}"
                log.info("would preempt", extra={victim.subject.value: name, "why": victim.message})
        for assumed in entry.assumed:
            if assumed.admission and self._is_news(assumed.uid, assumed.admission.queue):
                name = f"{assumed.namespace}/{assumed.name}"
                log.info("would admit", extra={assumed.subject.value: name, "queue": assumed.admission.queue})
            elif not assumed.admission and self._is_news(assumed.uid, assumed.node):
                self.binds += 1
                log.info("would bind", extra={"pod": f"{assumed.namespace}/{assumed.name}", "node": assumed.node})

    def reviewed(self, keys: Sequence[JobKey]) -> None:
        backlog = self._engine.backlog
        for key in keys:
            if (rejection := backlog.reason(key)) and (eq_class := backlog.class_of(key)):
                if (workload := eq_class.jobs[key].workload) and self._is_news(workload.uid, rejection.headline):
                    name = f"{workload.namespace}/{workload.name}"
                    log.info("would wait", extra={workload.subject.value: name, "why": rejection.message})
                for pod in eq_class.jobs[key].pods:
                    if self._is_news(pod.uid, rejection.headline):
                        log.info("would wait", extra={"pod": f"{pod.namespace}/{pod.name}", "why": rejection.message})
        for gangs in self._engine.stranded.overdue(now()):
            if self._is_news(str(gangs), "evict"):
                log.info("would evict a gang that is bound in part", extra={"gang": str(gangs[0])})

    def reshard(self) -> None:
        """Do nothing, since a dry run has no peers."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(300)
            known = self._state.pods.keys() | self._state.workloads.by_uid
            self._said = {uid: said for uid, said in self._said.items() if uid in known}

    def _is_news(self, subject: str, said: str) -> bool:
        before, self._said[subject] = self._said.get(subject), said
        return before != said
