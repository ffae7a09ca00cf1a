"""The workers that bind assumed pods, in the order in which they were planned.

A worker never releases a reservation. It binds the pod, or aborts by changing the pod; the watch then shows which of
the two happened, whatever became of the reply.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from cache import faults
from cache.heap import KeyedHeap, pop_due
from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.jobs.quorum import Quorum
from controlplane.kube.writers import allocations, pods, units
from controlplane.kube.writers.events import Events
from controlplane.kube.writers.volumes import VolumeError, VolumeSetup
from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import WorkQueue
from controlplane.scheduler.engine import Engine
from controlplane.scheduler.eviction_fence import EvictionFence
from controlplane.scheduler.gang_volumes import GangVolumes
from controlplane.scheduler.replication.members import Members
from watchers.api.protocol import Api, ApiError
from watchers.backoff import Backoff

log = logging.getLogger(__name__)

_TRIES = 5
_VOLUME_TURNS_BEFORE_AN_EVENT = 6  # about 2.5 s
_SLOW_FAILURE = 2.0  # seconds; it counts for several tries
_TROUBLED_FOR = 120.0  # longer than the longest back-off, after which the same pods come again
_BACKOFF = Backoff(0.1, 1)


@dataclass(slots=True, eq=False)
class _Task:
    assumed: Reservation
    failures: int = 0
    cause: str = ""
    """The cause of the latest failure."""
    sent: bool = False
    refused: bool = False
    """Its last request was turned down, so none is on its way and a peer can do no worse."""
    stuck: bool = False
    """Its abort was turned down too."""
    broken: bool = False
    """An internal error has ended its tries."""
    volume_turns: int = 0
    volumes: VolumeSetup = field(default_factory=VolumeSetup)


class Binder:
    def __init__(
        self,
        api: Api,
        state: ClusterState,
        engine: Engine,
        members: Members,
        events: Events,
        *,
        size: int,
        may_write: Callable[[], bool],
        on_progress: Callable[[], None],
    ) -> None:
        self._api, self._state, self._engine, self._members, self._events = api, state, engine, members, events
        self._size, self._may_write, self._on_progress = size, may_write, on_progress
        self._first_tries = WorkQueue(self._try_first, workers=size, stage="binding")
        """The scheduling cycle waits for this queue alone, so that binds which hang cannot stop it."""
        self._retries = WorkQueue(self._try, workers=size, backoff=_BACKOFF, stage="binding")
        self._troubled = KeyedHeap[str, float]()
        """The namespaces in which a bind has hung and none has succeeded since. Their pods go straight to retries."""
        self._tasks: dict[str, _Task] = {}
        self._gang_volumes = GangVolumes(state)
        self._fence = EvictionFence(api, state)
        self.binds = self.bind_errors = self.aborts = 0

    @property
    def queued(self) -> int:
        return self._first_tries.waiting

    @property
    def free(self) -> bool:
        return self.queued < self._size

    @property
    def finished(self) -> bool:
        """Whether all is done that can be done without waiting for a volume or for a refusal to end."""
        return all(task.refused or (task.volume_turns and not task.sent) for task in self._tasks.values())

    def offer(self, reservations: Iterable[Reservation]) -> None:
        """Queue the assumed reservations that this replica made, or whose author is gone."""
        self.take(each for each in reservations if self._members.acts_for(each.author))

    def take(self, reservations: Iterable[Reservation]) -> None:
        """Queue these binds, whichever replica decided them. Two may work on one, since only one write can succeed."""
        new = []
        for assumed in reservations:
            known = self._tasks.get(assumed.uid)
            if not (known and known.assumed == assumed):
                task = self._tasks[assumed.uid] = _Task(assumed)
                self._first_tries.add(task)
                new.append(assumed)
            self._gang_volumes.add(assumed)
        self._fence.add(new)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._first_tries.run(), name="binds")
            await self._retries.run()

    def _answers_for(self, assumed: Reservation, pod: Pod) -> bool:
        if assumed.author == self._members.identity or self._members.owns(self._state.shard(pod)):
            return True
        return self._state.gangs.job_key(pod) in self._engine.stranded.rolling_back

    async def _try_first(self, task: _Task) -> bool:
        if self.queued in (0, self._size - 1):
            self._on_progress()
        if self._troubled:
            pop_due(self._troubled, now())
        if task.assumed.namespace in self._troubled:
            self._retries.add(task)
        elif not await self._try(task):
            self._retries.add_after(task, _BACKOFF.after(0))
        return True

    async def _try(self, task: _Task) -> bool:
        over = await self._advance(task)
        if over and self._tasks.get(task.assumed.uid) is task:
            del self._tasks[task.assumed.uid]
            if not self._tasks:
                self._gang_volumes.clear()
                self._fence.exposed.clear()
        return over

    async def _advance(self, task: _Task) -> bool:
        """Return whether the task is over."""
        assumed, pod = task.assumed, self._state.pods.get(task.assumed.uid)
        if not self._stands(assumed):
            if task.sent and pod and pod.node == assumed.node:  # bound, though the reply said otherwise
                self._bound(assumed)
            return True
        if pod is None or not self._may_write():
            return False
        began, task.refused = now(), False
        key: JobKey = assumed.uid
        try:
            if task.broken:
                return await self._abort(task, pod, task.cause)
            key = self._state.gangs.job_key(pod)
            return not self._answers_for(assumed, pod) or await self._carry_out(task, pod, key)
        except (ApiError, VolumeError) as error:
            self.bind_errors += 1
            task.refused = _is_refusal(error)
            slow = now() - began >= _SLOW_FAILURE
            if slow:
                self._troubled.put(assumed.namespace, now() + _TROUBLED_FOR)
            task.failures += (_TRIES + 1) // 2 if slow else 1
            task.cause = f"binding to {assumed.node} failed: {error}"
        except Exception as error:
            faults.report("binding", error, job=key)
            task.broken, task.cause = True, "Rouse failed in binding it"
            self._engine.back_off(key, now(), task.cause)
        return False

    def _stands(self, assumed: Reservation) -> bool:
        return (
            self._state.reservations.assumed.get(assumed.uid) == assumed
            and assumed.uid not in self._state.reservations.outdated
        )

    async def _carry_out(self, task: _Task, pod: Pod, key: JobKey) -> bool:
        assumed = task.assumed
        quorum = None if isinstance(key, str) else Quorum(self._state.gangs, key)
        if assumed.doubtful:
            return await self._abort(task, pod, "its node was chosen before the ledger was lost")
        if key in self._engine.stranded.rolling_back:
            return await self._abort(task, pod, task.cause or "its gang could not be completed in time")
        hindrance = self._hindrance(task, pod)
        if task.failures >= _TRIES:
            stranded = quorum is not None and quorum.stranded
            if not stranded:
                self._engine.back_off(key, now(), task.cause)
            # A half-bound gang keeps its room and keeps trying, unless another node or a spare member may do better.
            if not stranded or hindrance or (quorum and any(gang.waiting for gang in quorum.gangs)):
                task.failures = _TRIES - 1  # If the abort gets no answer either, the fault was not the bind's.
                return await self._abort(task, pod, task.cause)
            if task.failures == _TRIES:
                self._events.failed(pod, f"Tried again until its gang's deadline: {task.cause}")
        if quorum and not quorum.covered:
            hindrance = "its gang lost a member before it could start"
        if hindrance:
            task.failures, task.cause = task.failures + 1, hindrance
            return False
        if key in self._fence.exposed:
            await self._fence.advance(key, assumed)
            return False
        if not await self._has_volumes(task, pod, quorum):
            return False
        # A member without devices also waits until those of its gang are cleared.
        prepares = assumed.allocations or (quorum and self._state.devices.leaving.holders)
        if prepares and not (await allocations.prepare(self._api, self._state, assumed) and self._stands(assumed)):
            return False  # The pod may have gone meanwhile.
        task.sent = True
        notes = allocations.annotations(self._state, assumed) if assumed.allocations else {}
        await pods.bind(self._api, assumed, notes, units.labels(self._state, assumed))
        self._troubled.discard(assumed.namespace)
        self._bound(assumed)
        return True

    def _hindrance(self, task: _Task, pod: Pod) -> str:
        assumed, nodes = task.assumed, self._state.nodes
        if not nodes.get(assumed.node):
            return f"node {assumed.node} is gone"
        row = nodes.rows[assumed.node]
        # Only a wait for volumes is long enough for a node to change.
        if task.volume_turns and (
            nodes.overdrawn(row, assumed.requests) or not nodes.traits.usable(pod.shape.rule)[row]
        ):
            return f"node {assumed.node} can no longer take it"
        return ""

    async def _has_volumes(self, task: _Task, pod: Pod, quorum: Quorum | None) -> bool:
        assumed = task.assumed
        own = not assumed.volumes or await task.volumes.advance(self._api, self._state, assumed)
        if own and not (quorum and self._gang_volumes.lacking(self._state.gangs.job_key(pod), quorum)):
            return True
        task.volume_turns += 1
        if task.volume_turns == _VOLUME_TURNS_BEFORE_AN_EVENT:
            names = ", ".join(choice.claim for choice in assumed.volumes)
            self._events.awaits_volumes(assumed, "the volumes of its gang" if own else f"the volumes of {names}")
        return False

    def _bound(self, assumed: Reservation) -> None:
        self.binds += 1
        self._events.scheduled(assumed)

    async def _abort(self, task: _Task, pod: Pod, cause: str) -> bool:
        """Abort the bind by writing the pod's status, so that a late bind fails its fence.

        Return whether the pod changed."""
        message = f"Will be scheduled again: {cause}"
        try:
            changed = await pods.tell(self._api, pod, task.assumed.version, pods.SCHEDULER_ERROR, message, fence=True)
        except ApiError as error:
            task.refused = _is_refusal(error)
            if task.refused and not task.stuck:
                task.stuck = True
                node = task.assumed.node
                note = f"Keeps its room on {node}, since its status cannot be written ({error}) after: {cause}"
                log.error("cannot abort a bind", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": note})
                self._events.failed(pod, note)
            return False
        if changed:
            self.aborts += 1
            log.warning("aborted a bind", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": cause})
            self._events.failed(pod, message)
        return changed


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, ApiError) and not error.transient and not error.stale
