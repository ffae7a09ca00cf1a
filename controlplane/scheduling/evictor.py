"""Evicts the victims of committed holds."""

import asyncio
import logging
from collections.abc import Iterable

from cache import faults
from cache.model.hold import Hold, Victim
from cache.model.workload import Subject
from controlplane.context import Context
from controlplane.planning.clearing.units import is_present
from controlplane.workloads.controller import Workloads
from controlplane.writers import pods
from watchers.api.protocol import ApiError

log = logging.getLogger(__name__)

_AT_ONCE = 16
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_TRIES = 10  # After these the preemptor's hold runs out, and it is planned afresh.


class Evictor:
    """It goes on when the hold has ended meanwhile, or a gang might be left with too few pods."""

    def __init__(self, context: Context, workloads: Workloads) -> None:
        self._context, self._view, self._workloads = context, context.view, workloads
        self._queue = asyncio.Queue[Victim]()
        self._taken: set[str] = set()
        self._writing = asyncio.Semaphore(_AT_ONCE)
        self.evictions = self.errors = 0

    @property
    def finished(self) -> bool:
        return not self._taken

    def offer(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            for victim in hold.victims if self._context.owns(hold.shard) else ():
                if victim.ground and victim.uid not in self._taken:
                    self._taken.add(victim.uid)
                    self._queue.put_nowait(victim)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._see_off(await self._queue.get()), name="evict")

    async def _see_off(self, victim: Victim) -> None:
        for tries in range(_TRIES):
            try:
                async with self._writing:
                    await self._evict(victim)
                break
            except ApiError as error:
                self.errors += error.status not in (404, 409)
                if tries == _TRIES - 1:
                    log.warning("could not evict a victim", extra={"uid": victim.uid, "cause": str(error)})
            except Exception as error:
                faults.report("evicting", error, job=victim.uid)
            await asyncio.sleep(min(_FIRST_PAUSE * 2**tries, _LONGEST_PAUSE))
        self._taken.discard(victim.uid)

    async def _evict(self, victim: Victim) -> None:
        assert victim.ground
        if not is_present(self._view, victim):
            return
        if victim.subject is Subject.WORKLOAD:
            if self._view.workloads.by_uid[victim.uid].evicted_at:
                return
            await self._workloads.evict(victim.uid, victim.ground, victim.message)
        else:
            pod = self._view.pods.get(victim.uid)
            if pod is None or pod.terminating:
                return
            await pods.evict(self._context.api, pod, victim.message)
            self._context.events.preempted(pod, victim.message)
        self.evictions += 1
