"""Carries out the committed claims of workloads and of groups. Like a bind, each write is fenced by its version."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from cache import faults
from cache.model.gang import GroupApi
from cache.model.reservation import Reservation
from cache.model.workload import Subject
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.controller import WorkloadController
from controlplane.kube.writers import groups
from controlplane.runtime.pulse import now
from controlplane.scheduler.engine import Engine
from controlplane.scheduler.replication.members import Members
from watchers.api.protocol import ApiError
from watchers.readers.gangs import group_key

log = logging.getLogger(__name__)

_TRIES = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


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
        self._queue = asyncio.Queue[Reservation]()
        self._taken: dict[str, Reservation] = {}
        self._first_tries = 0
        self.admissions = self.errors = 0

    @property
    def free(self) -> bool:
        """Further tries do not count, so that one tenant's refused writes hold up nobody."""
        return self._first_tries < self._context.settings.workers

    @property
    def finished(self) -> bool:
        return not self._taken

    def offer(self, reservations: Iterable[Reservation]) -> None:
        """Takes those that are this replica's own, or whose author is gone."""
        for assumed in reservations:
            concerns = assumed.author == self._members.identity or assumed.author not in self._members.live
            if concerns and self._taken.get(assumed.uid) != assumed:
                self._taken[assumed.uid] = assumed
                self._first_tries += 1
                self._queue.put_nowait(assumed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._see_through(await self._queue.get()), name="grant")

    async def _see_through(self, assumed: Reservation) -> None:
        """It is over when the state has a later version, whatever became of the reply."""
        cause = "its claim was made before the ledger was lost" if assumed.doubtful else ""
        turns = failures = 0
        while True:
            try:
                over = not self._answers_for(assumed) or await self._write(assumed, cause)
            except ApiError as error:
                over, failures = False, failures + (error.status not in (404, 409))
                self.errors += 1
                if failures == _TRIES and not cause:
                    cause = f"its admission could not be written: {error}"
                    log.warning("aborting a claim", extra={assumed.subject.value: assumed.name, "cause": cause})
            except Exception as error:
                faults.report("admitting", error, job=assumed.uid)
                over, cause = False, "Rouse failed in admitting it"
            if not turns:
                self._first_tries -= 1
                self._context.wake()
            if over:
                break
            await asyncio.sleep(min(_FIRST_PAUSE * 2 ** min(turns, 8), _LONGEST_PAUSE))
            turns += 1
        if self._taken.get(assumed.uid) == assumed:
            del self._taken[assumed.uid]

    def _answers_for(self, assumed: Reservation) -> bool:
        if self._state.reservations.assumed.get(assumed.uid) != assumed:
            return False
        workload = self._state.workloads.by_uid.get(assumed.uid)
        own = assumed.author == self._members.identity
        return own or workload is None or self._members.owns(self._state.workload_shard(workload))

    async def _write(self, assumed: Reservation, cause: str) -> bool:
        """Returns whether a write went through. With a `cause` it is one that aborts the claim."""
        workload = self._state.workloads.by_uid.get(assumed.uid)
        if workload is None or workload.version != assumed.version or not self._may_write():
            return False
        if cause and not assumed.doubtful:
            self._engine.back_off(assumed.uid, now(), cause)
        if assumed.subject is Subject.WORKLOAD:
            await (self._workloads.abort(assumed, cause) if cause else self._workloads.admit(assumed))
        else:
            gang = self._state.gangs.by_key[group_key(assumed.namespace, assumed.name, GroupApi.VOLCANO)]
            api, group = self._context.api, gang.groups[GroupApi.VOLCANO]
            await (groups.fence(api, group, cause) if cause else groups.enqueue(api, group))
        self.admissions += not cause
        return True
