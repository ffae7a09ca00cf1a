"""The pool that carries out committed claims, in the order of their jobs' rank.

A worker never releases a claim. It binds, or it aborts by changing the pod; the watch then shows which of the two
happened, whatever became of the reply.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from cache.model.claim import Claim
from cache.model.pod import Pod
from cache.view.gangs import State
from cache.view.quorum import Quorum
from cache.view.view import View
from controlplane.pulse import now
from controlplane.replication.members import Members
from controlplane.scheduling.engine import Engine
from controlplane.writers import pods
from controlplane.writers.events import Events
from controlplane.writers.volumes import VolumeError, VolumeSetup, volumes_bound
from watchers.api.protocol import Api, ApiError

log = logging.getLogger(__name__)

_TRIES = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0


@dataclass(slots=True, eq=False)
class _Task:
    claim: Claim
    turns: int = 0
    failures: int = 0
    cause: str = ""
    """Of the latest failure."""
    sent: bool = False
    volumes: VolumeSetup = field(default_factory=VolumeSetup)


class Workers:
    def __init__(
        self,
        api: Api,
        view: View,
        engine: Engine,
        members: Members,
        events: Events,
        *,
        size: int,
        may_write: Callable[[], bool],
        on_progress: Callable[[], None],
    ) -> None:
        self._api, self._view, self._engine, self._members, self._events = api, view, engine, members, events
        self._size, self._may_write, self._on_progress = size, may_write, on_progress
        self._queue = asyncio.Queue[_Task]()
        self._tasks: dict[str, _Task] = {}
        self.binds = self.bind_errors = self.aborts = 0

    @property
    def queued(self) -> int:
        return self._queue.qsize()

    @property
    def free(self) -> bool:
        return self.queued < self._size

    @property
    def finished(self) -> bool:
        """Whether it has done all that it can do without waiting for a volume."""
        return all(task.claim.volumes and not task.sent for task in self._tasks.values())

    def offer(self, claims: Iterable[Claim]) -> None:
        """Takes those committed claims that are this replica's own, or whose author is gone."""
        self.take(filter(self._concerns, claims))

    def take(self, claims: Iterable[Claim]) -> None:
        """Whoever made them. Two replicas may work on one claim, since only one write to its pod can succeed."""
        for claim in claims:
            known = self._tasks.get(claim.uid)
            if not (known and known.claim == claim):
                task = self._tasks[claim.uid] = _Task(claim)
                self._queue.put_nowait(task)

    def adopt_orphans(self) -> None:
        self.offer(claim for claim in self._view.claims.values() if claim.author != self._members.identity)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(self._size):
                tasks.create_task(self._work(), name=f"worker {number}")

    def _concerns(self, claim: Claim) -> bool:
        return claim.author == self._members.identity or claim.author not in self._members.live

    def _answers_for(self, claim: Claim, pod: Pod) -> bool:
        if claim.author == self._members.identity or self._members.owns(self._view.shard(pod)):
            return True
        return self._view.gangs.job_key(pod) in self._engine.stranded.rolling_back

    async def _work(self) -> None:
        while True:
            task = await self._queue.get()
            if self.queued in (0, self._size - 1):
                self._on_progress()
            if not await self._advance(task):
                pause = min(_FIRST_PAUSE * 2 ** min(task.turns, 8), _LONGEST_PAUSE)
                task.turns += 1
                asyncio.get_running_loop().call_later(pause, self._queue.put_nowait, task)
            elif self._tasks.get(task.claim.uid) is task:
                del self._tasks[task.claim.uid]

    async def _advance(self, task: _Task) -> bool:
        """Returns whether the task is over."""
        claim, pod = task.claim, self._view.pods.get(task.claim.uid)
        if self._view.claims.get(claim.uid) != claim or claim.uid in self._view.dead_claims:
            if task.sent and pod and pod.node == claim.node:  # bound, though the reply said otherwise
                self._bound(claim)
            return True
        if pod is None or not self._may_write():
            return False
        if not self._answers_for(claim, pod):
            return True
        try:
            return await self._carry_out(task, pod)
        except (ApiError, VolumeError) as error:
            self.bind_errors += 1
            task.failures, task.cause = task.failures + 1, f"binding to {claim.node} failed: {error}"
            return False

    async def _carry_out(self, task: _Task, pod: Pod) -> bool:
        claim, key = task.claim, self._view.gangs.job_key(pod)
        quorum = None if isinstance(key, str) else Quorum(self._view.gangs, key)
        if claim.doubtful:
            return await self._abort(task, pod, "its claim was made before the ledger was lost")
        if key in self._engine.stranded.rolling_back:
            return await self._abort(task, pod, task.cause or "its gang could not be completed in time")
        # A half-bound gang keeps its room and keeps trying, until its deadline.
        if task.failures >= _TRIES and not (quorum and quorum.stranded and self._view.nodes.get(claim.node)):
            task.failures -= 1  # If the abort gets no answer either, the fault was not the bind's.
            self._engine.back_off(key, now())
            return await self._abort(task, pod, task.cause)
        if hindrance := self._hindrance(claim, quorum):
            task.failures, task.cause = task.failures + 1, hindrance
            return False
        if claim.volumes and not await task.volumes.advance(self._api, self._view, claim):
            return False
        if quorum and not self._gang_has_volumes(quorum):
            return False
        task.sent = True
        await pods.bind(self._api, claim)
        self._bound(claim)
        return True

    def _hindrance(self, claim: Claim, quorum: Quorum | None) -> str:
        if not self._view.nodes.get(claim.node):
            return f"node {claim.node} is gone"
        return "its gang lost a member before it could start" if quorum and not quorum.covered else ""

    def _gang_has_volumes(self, quorum: Quorum) -> bool:
        if not self._view.storage.promises:
            return True
        claimed = (
            uid for gang in quorum.gangs for uid, member in gang.members.items() if member.state is State.CLAIMED
        )
        return all(volumes_bound(self._view, claim) for uid in claimed if (claim := self._view.claims.get(uid)))

    def _bound(self, claim: Claim) -> None:
        self.binds += 1
        self._events.scheduled(claim)

    async def _abort(self, task: _Task, pod: Pod, cause: str) -> bool:
        """The write changes the pod's version, after which no bind of this claim can succeed, however late."""
        message = f"Will be scheduled again: {cause}"
        try:
            changed = await pods.tell(self._api, pod, task.claim.version, pods.SCHEDULER_ERROR, message, fence=True)
        except ApiError:
            return False
        if changed:
            self.aborts += 1
            log.warning("aborted a claim", extra={"pod": f"{pod.namespace}/{pod.name}", "cause": cause})
            self._events.failed(pod, message)
        return changed
