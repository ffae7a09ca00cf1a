"""Deallocates devices that were allocated for a pod which then was not bound, and still cannot be."""

import asyncio
import logging

from cache import faults
from cache.model.decision import Rejection
from cache.model.pod import Pod
from controlplane.controllers.context import Context
from controlplane.kube.writers import devices, pods
from controlplane.planning.devices.demand import misplaced
from watchers.api.protocol import ApiError
from watchers.readers.devices.claims import read_claim

log = logging.getLogger(__name__)

_PERIOD = 1.0


class DeviceSweeper:
    """Finds idle allocations in the cluster state, so it does not matter which replica made one, nor if it lives."""

    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            await self.sweep()

    async def sweep(self) -> None:
        for key in list(self._state.devices.awaited):
            try:
                if self._context.may_write() and (idle := self._idle_pods(key)):
                    await self._take_back(key, idle)
                elif self._context.may_write() and (group := self._idle_group(key)):
                    await self._take_back(key, *group)
            except ApiError as error:
                if not error.stale:
                    log.warning("cannot take back devices", extra={"claim": key, "cause": str(error)})
            except Exception as error:
                faults.report("reconciling", error)

    def _idle_pods(self, key: str) -> list[Pod]:
        """Return the parked pods that the claim is reserved for, or else one that its unused allocation blocks."""
        state, status = self._state, self._state.devices.claims.get(key)
        if not (status and status.record and status.record.allocation):
            return []
        reserved, waiting = status.record.reserved, state.devices.waiting.get(key, {})
        if not reserved and (status.promised or status.users):
            return []
        idle = []
        for uid in [uid for uid in reserved if uid in waiting] if reserved else waiting:
            rejection = self._rejection(pod := state.pods[uid])
            if rejection and reserved:
                idle.append(pod)
            elif rejection and any(each.text == misplaced(key).text for each in rejection.every_cause):
                return [pod]
        return idle

    def _idle_group(self, key: str) -> tuple[list[Pod], str] | None:
        """Return the members and uid of a group that has reserved a claim which no pod uses, if all are parked."""
        state, status = self._state, self._state.devices.claims.get(key)
        if not (state.devices.groups and status and status.record) or status.promised or status.users:
            return None
        members: dict[str, list[Pod]] = {}
        for uid in state.devices.waiting.get(key, ()):
            holder = devices.holder_of(state, uid, key)
            if holder and holder.uid in status.record.reserved and state.pods[uid].wants_node:
                members.setdefault(holder.uid, []).append(state.pods[uid])
        return next(((idle, uid) for uid, idle in members.items() if all(map(self._rejection, idle))), None)

    def _rejection(self, pod: Pod) -> Rejection | None:
        own = self._state.waits(pod) and self._context.owns(self._state.shard(pod))
        return self._context.reason(self._state.gangs.job_key(pod)) if own else None

    async def _take_back(self, key: str, idle: list[Pod], group: str = "") -> None:
        """Fence the pods, then release the claim.

        A peer may be about to bind one of the pods. If it prepared the claim before this read, the change to the pod
        stops its bind; if after, the write here conflicts."""
        api, record = self._context.api, self._state.devices.record(key)
        versions = [pod.version for pod in idle]
        obj = await api.call("GET", devices.path_of(key))
        if record is None or read_claim(obj).version != record.version:
            return
        fenced = set()
        for pod, version in zip(idle, versions, strict=True):
            reason, message = pod.told or (pods.SCHEDULER_ERROR, "Will be scheduled again: its devices are taken back")
            if await pods.tell(api, pod, version, reason, message, fence=True):
                fenced.add(pod.uid)
        if group:  # Any one member could still be bound on the group's reservation.
            fenced = {group} if len(fenced) == len(idle) else set()
        if fenced:
            await devices.release(api, key, obj, fenced)
            log.info("took back devices", extra={"claim": key})
