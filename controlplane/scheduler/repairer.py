"""Evicts the pods that have lost their node, so that they are replaced, and requeues gangs that stay broken."""

import asyncio

from cache.model.gang import GangsKey
from cache.model.pod import Pod
from cache.model.terms import Lifetime
from cache.model.workload import Subject
from cache.state.jobs.gang import State
from cache.state.jobs.quorum import Quorum
from controlplane.controllers.context import Context
from controlplane.controllers.workloads.upkeep import recovery_timeout
from controlplane.kube.writers import pods
from controlplane.kube.writers.events import Regarding
from controlplane.runtime.pulse import wall
from controlplane.runtime.work_queue import WorkQueue
from watchers.api.protocol import ApiError

_AT_ONCE = 16
_LOOK_AGAIN = 5.0  # seconds


class Repairer:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._queue = WorkQueue(self._tend, workers=_AT_ONCE, stage="evicting")
        self._state.repairs.on_change = self._queue.add
        self._state.on_problem = self._complain
        context.on_reshard.append(self._review_all)
        self.evictions = 0

    async def run(self) -> None:
        await self._queue.run()

    def _review_all(self) -> None:
        keys: list[str | GangsKey] = [*self._state.repairs.lost_pods, *self._state.repairs.broken_gangs]
        for key in keys:
            self._queue.add(key)

    async def _tend(self, key: str | GangsKey) -> bool:
        if not isinstance(key, str):
            return await self._tend_gang(key)
        pod = self._state.repairs.lost_pods.get(key)
        if not (pod and self._answers_for(pod) and self._state.repairs.may_evict(pod)):
            return True
        cause = "a device of it has failed" if pod.has_faulty_device else f"its node {pod.node} is down or gone"
        cause = cause if pod.node else "the node that it was sent to has been replaced"
        return await self._evict(pod, f"Evicted so that it is replaced, since {cause}")

    async def _tend_gang(self, key: GangsKey) -> bool:
        """Evict a broken gang's survivors once they have waited too long. Forget one whose pods are not replaced."""
        state = self._state
        if (since := state.repairs.broken_gangs.get(key)) is None:
            return True
        quorum, now = Quorum(state.gangs, key), wall()
        members = [each for gang in quorum.gangs for each in gang.members.values()]
        survivors = [each.pod for each in members if each.state is State.BOUND]
        waiting = [each.pod for each in members if each.state is State.WAITING]
        timeout = recovery_timeout(state, self._context.settings, state.terms_of(members[0].pod, "")) if members else 0
        if not members or (not waiting and now > since + max(timeout, 600)):
            del state.repairs.broken_gangs[key]
            state.journal.job(key)
            return True
        due = since + timeout - now
        self._queue.add_after(key, due if 0 < due < _LOOK_AGAIN else _LOOK_AGAIN)
        reservation = state.reservations.by_job.get(key)
        is_mending = (reservation and reservation.victims) or any(gang.count(State.ASSUMED) for gang in quorum.gangs)
        if (
            not (timeout and due <= 0 and waiting and quorum.gaps)
            or is_mending
            or not all(pod.owner for pod in survivors)
        ):
            return True
        message = f"Evicted so that its gang starts anew, since no node was found for a lost member in {timeout:g} s"
        own = (pod for pod in survivors if self._answers_for(pod) and pod.terms.life is Lifetime.BATCH)
        return all(await asyncio.gather(*(self._evict(pod, message) for pod in own)))

    def _answers_for(self, pod: Pod) -> bool:
        state = self._state
        workload = state.workloads.covering(pod)
        shard = state.workload_shard(workload) if workload else state.shard(pod)
        is_ours = Subject.WORKLOAD not in state.workloads.paused if workload else pod.ours
        return is_ours and self._context.may_write() and self._context.owns(shard)

    async def _evict(self, pod: Pod, message: str) -> bool:
        try:
            if await pods.evict(self._context.api, pod, message, self._context.may_write, fenced=False):
                self.evictions += 1
                self._context.events.post(_regarding(pod), "NodeFailure", "Evicting", message, warns=True)
        except ApiError as error:
            return error.status == 404
        return True

    def _complain(self, pod: Pod) -> None:
        if self._answers_for(pod):
            self._context.events.post(_regarding(pod), "InvalidSpec", "Reading", pod.problem, warns=True)


def _regarding(pod: Pod) -> Regarding:
    return Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid)
