"""Writes the assumed admissions of Workloads and PodGroups. Like a bind, each write is fenced by its version."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cache import faults
from cache.model.gang import GroupApi
from cache.model.reservation import Reservation
from cache.model.workload import Subject
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.kube.writers import groups
from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import WorkQueue
from controlplane.scheduler.engine import Engine
from controlplane.scheduler.replication.members import Members
from watchers.api.protocol import ApiError
from watchers.backoff import Backoff
from watchers.readers.gangs import group_key

log = logging.getLogger(__name__)

_TRIES = 5
_BACKOFF = Backoff(0.1, 1)


@dataclass(slots=True, eq=False)
class _Task:
    assumed: Reservation
    abort_because: str = ""
    failures: int = 0


class Admitter:
    def __init__(
        self,
        context: Context,
        engine: Engine,
        members: Members,
        workloads: WorkloadController,
        *,
        may_write: Callable[[], bool],
    ) -> None:
        self._context, self._state, self._engine, self._members = context, context.state, engine, members
        self._workloads, self._may_write = workloads, may_write
        self._queue = WorkQueue(self._try, workers=math.inf, backoff=_BACKOFF, stage="admitting")
        self._taken: dict[str, Reservation] = {}
        self._first_tries = 0
        self.admissions = self.errors = 0

    @property
    def free(self) -> bool:
        """Whether more admissions can be taken. Retries do not count, so one tenant's refused writes delay nobody."""
        return self._first_tries < self._context.settings.workers

    @property
    def finished(self) -> bool:
        return not self._taken

    def offer(self, reservations: Iterable[Reservation]) -> None:
        """Take the reservations that this replica made, or whose author is gone."""
        for assumed in reservations:
            if self._members.acts_for(assumed.author) and self._taken.get(assumed.uid) != assumed:
                self._taken[assumed.uid] = assumed
                self._first_tries += 1
                self._queue.add(_Task(assumed, "it was decided before the ledger was lost" * assumed.doubtful))

    async def run(self) -> None:
        await self._queue.run()

    async def _try(self, task: _Task) -> bool:
        """Write the admission once, and return whether the task is over. A later version in the state also ends it."""
        assumed, over = task.assumed, False
        try:
            over = not self._answers_for(assumed) or await self._write(assumed, task.abort_because)
        except ApiError as error:
            task.failures += not error.stale
            self.errors += 1
            if task.failures == _TRIES and not task.abort_because:
                task.abort_because = cause = f"its admission could not be written: {error}"
                log.warning("aborting an admission", extra={assumed.subject.value: assumed.name, "cause": cause})
        except Exception as error:
            faults.report("admitting", error, job=assumed.uid)
            task.abort_because = "Rouse failed in admitting it"
        if not self._queue.failures(task):
            self._first_tries -= 1
            self._context.wake()
        if over and self._taken.get(assumed.uid) == assumed:
            del self._taken[assumed.uid]
        return over

    def _answers_for(self, assumed: Reservation) -> bool:
        if self._state.reservations.assumed.get(assumed.uid) != assumed:
            return False
        workload = self._state.workloads.by_uid.get(assumed.uid)
        own = assumed.author == self._members.identity
        return own or workload is None or self._members.owns(self._state.workload_shard(workload))

    async def _write(self, assumed: Reservation, cause: str) -> bool:
        """Write the admission, or with a `cause` abort it. Return False if nothing may be written yet."""
        workload = self._state.workloads.by_uid.get(assumed.uid)
        if workload is None or workload.version != assumed.version or not self._may_write():
            return False
        if cause and not assumed.doubtful:
            self._engine.back_off(assumed.uid, now(), cause)
        if assumed.subject is not Subject.WORKLOAD:
            gang = self._state.gangs.by_key[group_key(assumed.namespace, assumed.name, GroupApi.VOLCANO)]
            api, group = self._context.api, gang.groups[GroupApi.VOLCANO]
            await (groups.fence(api, group, cause) if cause else groups.enqueue(api, group))
            self.admissions += not cause
        elif cause:
            await self._workloads.abort(assumed, cause)
        elif await self._workloads.admit(assumed):
            self.admissions += 1
        return True
