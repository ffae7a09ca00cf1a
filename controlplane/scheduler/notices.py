"""Warns the pods of a job before it is evicted, and waits until it reports a checkpoint or the time is up."""

import asyncio
import math
from collections.abc import Sequence

from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.terms import EVICTION_ANNOTATION
from cache.model.workload import Workload
from controlplane.controllers.context import Context
from controlplane.kube.requests import unless_missing
from controlplane.kube.writers.events import Regarding
from controlplane.kube.writers.timestamps import stamp
from controlplane.planning.preemption.victim_groups import VictimGroups
from controlplane.runtime.pulse import wall
from controlplane.runtime.steps import chunks
from watchers.api.kinds import PODS
from watchers.api.protocol import MERGE_PATCH

POLL = 0.5  # seconds
_STALE_AFTER = 60  # seconds past its time, after which a notice is taken to be left over
_AT_ONCE = 32


class Notices:
    def __init__(self, context: Context) -> None:
        self._context, self._state = context, context.state
        self._given: dict[JobKey, tuple[int, int]] = {}
        """By job, from when a checkpoint counts, and when the time is up."""
        self._next_look: dict[JobKey, float] = {}

    async def is_over(self, victim: Pod | Workload) -> bool:
        """Return whether the victim may be evicted now. The first call gives notice."""
        state, now = self._state, wall()
        owner = (state.workloads.named_by(victim) if isinstance(victim, Pod) else None) or victim
        own = state.terms_of(victim, "")
        asked = min(max(own.notice, owner.terms.notice), self._context.settings.max_notice)
        if not asked:
            return True
        key, pods = self._pods_of(victim)
        if now < self._next_look.get(key, 0):
            return False
        if key not in self._given:
            told = min((pod.eviction_at for pod in pods if pod.eviction_at > now - _STALE_AFTER), default=math.inf)
            deadline = math.ceil(min(told, now + asked))
            self._given[key] = int(min(now, deadline - asked)), deadline
        since, deadline = self._given[key]
        saved = max(own.checkpointed_at, *(each.terms.checkpointed_at for each in (owner, *pods)))
        if is_over := not pods or now >= deadline or saved >= since:
            self._next_look.pop(key, None)
        else:
            self._next_look[key] = now + POLL / 2
            await self.give([pod for pod in pods if not now - _STALE_AFTER < pod.eviction_at <= deadline], deadline)
        return is_over

    async def give(self, pods: Sequence[Pod], deadline: int, cause: str = "") -> None:
        await self._annotate(pods, stamp(deadline))
        for pod in pods:
            note = f"It will be evicted at {stamp(deadline)} at the latest{cause}"
            self._context.events.post(
                Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid), "EvictionNotice", "Preempting", note
            )

    async def withdraw(self, pods: Sequence[Pod]) -> None:
        await self._annotate([pod for pod in pods if pod.eviction_at and not pod.terminating], None)

    async def call_off(self, victim: Pod | Workload) -> bool:
        """Withdraw the victim's notice, and return whether it had one that is still running."""
        key, pods = self._pods_of(victim)
        if key not in self._next_look:
            return False
        await self.withdraw([victim] if isinstance(victim, Pod) else pods)
        return True

    def forget_all(self) -> None:
        self._given, self._next_look = {}, {}

    def _pods_of(self, victim: Pod | Workload) -> tuple[JobKey, list[Pod]]:
        """Return the running pods that are warned together with the victim, and one key for them all."""
        state = self._state
        if isinstance(victim, Pod) and (victim.pod_set or not victim.membership):
            return victim.uid, [victim]
        if isinstance(victim, Workload):
            groups = VictimGroups(state)
            groups.add([victim.uid])
            return victim.uid, [pod for each in groups.found for pod in each.pods if pod.node and not pod.terminating]
        assert victim.membership
        members, doomed = state.gangs.by_key[victim.membership.gang].members, state.reservations.by_victim
        pods = (each.pod for uid, each in members.items() if uid == victim.uid or uid in doomed or each.pod.eviction_at)
        return state.gangs.job_key(victim), list(pods)

    async def _annotate(self, pods: Sequence[Pod], value: str | None) -> None:
        async def patch(pod: Pod) -> None:
            body = {"metadata": {"uid": pod.uid, "annotations": {EVICTION_ANNOTATION: value}}}
            path = PODS.path(pod.namespace, pod.name)
            await unless_missing(self._context.api.call("PATCH", path, body, content_type=MERGE_PATCH))

        for some in chunks(pods, _AT_ONCE):
            await asyncio.gather(*map(patch, some))
