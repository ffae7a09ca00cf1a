"""Stops evictions that may still be on their way to a gang's members, before further members are bound.

A member is deleted only at the resourceVersion that its `DisruptionTarget` condition gave it. Any later write to the
pod therefore makes that deletion fail, however late it arrives.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from cache.model.gang import GangsKey, JobKey
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import State
from cache.state.jobs.quorum import Quorum
from controlplane.kube.writers import pods
from watchers.api.protocol import Api, ApiError

_AT_ONCE = 16


class EvictionFence:
    def __init__(self, api: Api, state: ClusterState) -> None:
        self._api, self._state = api, state
        self.exposed: dict[JobKey, dict[str, None]] = {}
        """By job, the uids of the bound members that are yet to be written to."""
        self._writing: set[JobKey] = set()

    def add(self, reservations: Sequence[Reservation]) -> None:
        """Find the exposed members of these reservations' gangs. Pass a whole ledger entry, or a whole takeover."""
        state = self._state
        members = (pod for assumed in reservations if (pod := state.pods.get(assumed.uid)) and pod.membership)
        for key, unbound in Counter(map(state.gangs.job_key, members)).items():
            assert not isinstance(key, str)
            if exposed := self._exposed_members(key, unbound):
                self.exposed[key] = exposed

    async def advance(self, key: JobKey, assumed: Reservation) -> None:
        """Write to some of the job's exposed members, unless another worker is doing so."""
        if key in self._writing:
            return
        self._writing.add(key)
        try:
            while (exposed := self.exposed.get(key)) and all(
                await asyncio.gather(*(self._spare(uid, exposed, assumed) for uid in islice(exposed, _AT_ONCE)))
            ):
                pass
        finally:
            self._writing.remove(key)
        if not self.exposed.get(key):
            self.exposed.pop(key, None)

    def _exposed_members(self, key: GangsKey, unbound: int) -> dict[str, None]:
        gangs = self._state.gangs.of_job(key)
        if not any(gang.count(State.BOUND) for gang in gangs):
            return {}
        # A rollback evicts only once a broken start has no reservation left. The watch may not show its conditions yet.
        resumes = (
            any(gang.awaited for gang in gangs)
            and sum(gang.count(State.ASSUMED) for gang in gangs) <= unbound
            and Quorum(self._state.gangs, key).gaps
        )
        bound = (member.pod for gang in gangs for member in gang.members.values() if member.state is State.BOUND)
        return {pod.uid: None for pod in bound if resumes or pod.disruption_target}

    async def _spare(self, uid: str, exposed: dict[str, None], assumed: Reservation) -> bool:
        pod = self._state.pods.get(uid)
        try:
            if pod and not (pod.terminating or pod.finished):
                await pods.spare(self._api, pod, assumed)
        except ApiError as error:
            if error.transient or error.status in (404, 409):  # The watch will show whether the eviction came first.
                return False
        exposed.pop(uid, None)
        return True
