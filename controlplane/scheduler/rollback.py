"""Evicts a gang that is still bound in part at its deadline."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from functools import partial

from cache import faults
from cache.model.gang import GangsKey
from cache.model.pod import Pod
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import State
from cache.state.jobs.quorum import Quorum
from controlplane.kube.writers import pods
from controlplane.kube.writers.events import Events
from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import WorkQueue
from controlplane.scheduler.binder import Binder
from controlplane.scheduler.engine import Engine
from watchers.api.protocol import Api, ApiError

log = logging.getLogger(__name__)

_PAUSE = 0.25
_AT_ONCE = 16


class Rollback:
    def __init__(
        self,
        api: Api,
        state: ClusterState,
        engine: Engine,
        events: Events,
        binder: Binder,
        *,
        admitting: Callable[[], bool],
        owns: Callable[[str], bool],
        wake: Callable[[], None],
    ) -> None:
        self._api, self._state, self._engine, self._events, self._binder = api, state, engine, events, binder
        self._admitting, self._owns, self._wake = admitting, owns, wake
        self._queue = WorkQueue(self._roll_back, workers=math.inf, stage="evicting")
        self._evicting = asyncio.Semaphore(_AT_ONCE)
        self.rollbacks = 0

    def start_overdue(self) -> None:
        stranded = self._engine.stranded
        for key in stranded.overdue(now()):
            if key not in stranded.rolling_back and self._may_evict(key):
                stranded.rolling_back.add(key)
                self._engine.backlog.drop(key)
                self._queue.add(key)

    async def run(self) -> None:
        await self._queue.run()

    def _may_evict(self, key: GangsKey) -> bool:
        own = self._owns(self._state.gangs_shard(key))
        return self._admitting() and (own or self._engine.stranded.neglected(key, now()))

    def _is_abandoned(self, key: GangsKey) -> bool:
        """Return whether the gang is still to be evicted by this replica, and nobody is completing it."""
        quorum = Quorum(self._state.gangs, key)
        return self._may_evict(key) and quorum.stranded and not any(gang.count(State.ASSUMED) for gang in quorum.gangs)

    async def _roll_back(self, key: GangsKey) -> bool:
        with faults.contained("evicting", job=key):
            await self._evict_members(key)
        self._engine.stranded.rolling_back.discard(key)
        self._engine.back_off(key, now(), "too few of its pods could be bound in time")
        self._wake()
        return True

    async def _evict_members(self, key: GangsKey) -> None:
        evicted: set[str] = set()
        while self._may_evict(key) and (quorum := Quorum(self._state.gangs, key)).stranded:
            # While a reservation is open, a late bind could still complete the gang. The binder aborts them first.
            unbound = [
                assumed
                for gang in quorum.gangs
                for uid in gang.members
                if (assumed := self._state.reservations.assumed.get(uid))
            ]
            self._binder.take(unbound)
            victims = [] if unbound else _next_victims(quorum, evicted)
            before = len(evicted)
            await asyncio.gather(*(self._evict(key, pod, evicted) for pod in victims[:_AT_ONCE]))
            if len(evicted) == before:
                await asyncio.sleep(_PAUSE)
        if evicted:
            self.rollbacks += 1
            log.warning("evicted a gang that was bound in part", extra={"gang": str(key[0]), "pods": len(evicted)})

    async def _evict(self, key: GangsKey, pod: Pod, evicted: set[str]) -> None:
        message = "Evicted because too few pods of its gang could be bound in time"
        with contextlib.suppress(ApiError):
            async with self._evicting:
                wanted = partial(self._is_abandoned, key)
                if not (wanted() and await pods.evict(self._api, pod, message, wanted)):
                    return
            evicted.add(pod.uid)
            self._events.evicted(pod, message)


def _next_victims(quorum: Quorum, evicted: set[str]) -> list[Pod]:
    """Return the gang's next pods to evict.

    Those at a break in the ring go last, so that a replica which takes over still finds the break."""
    left = [pod for pod in quorum.half_started_pods() if pod.uid not in evicted]
    return [pod for pod in left if not any(pod.next_member in gang.awaited for gang in quorum.gangs)] or left
