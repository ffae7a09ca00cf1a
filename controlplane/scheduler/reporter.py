"""Tells waiting pods and their groups how they stand, once for each change of meaning."""

from collections.abc import Iterable
from functools import partial

from cache import faults
from cache.backlog.backlog import Backlog
from cache.model.decision import QUEUE_REASONS, QUOTA_REASONS, Reason, Rejection
from cache.model.gang import GangKey, GroupApi, JobKey
from cache.model.pod import Pod
from cache.model.workload import Subject
from cache.state.group_quota import UNQUEUED
from cache.state.jobs.gang import Gang
from controlplane.controllers.context import Context
from controlplane.kube.writers import groups, pods
from controlplane.runtime.work_queue import WorkQueue
from watchers.readers.gangs import group_key

# Node autoscalers act on Unschedulable, so it is not said of a pod that more nodes would not help.
_CONDITION_REASONS = {
    Reason.INVALID: "InvalidSpec",
    Reason.GROUP_MISSING: "WaitingForGang",
    Reason.MEMBERS_MISSING: "WaitingForGang",
    Reason.PREEMPTING: "WaitingForPreemption",
    Reason.RESERVED: "WaitingForTurn",
    Reason.BOOKED: "WaitingForBooking",
    **dict.fromkeys(QUEUE_REASONS, "WaitingForQueue"),
    **dict.fromkeys(QUOTA_REASONS, "WaitingForQuota"),
}
_ON_ANY_NODE = {
    Reason.VOLUME: "WaitingForClaim",
    Reason.DEVICES: "WaitingForClaim",
    Reason.RESOURCE_POLICY: "WaitingForQuota",
}
_LONE_POD_DELAY = 0.1
_GANG_DELAY = 1.0  # Members come one by one, and most gangs have started by then.


class Reporter:
    def __init__(self, context: Context, backlog: Backlog) -> None:
        self._api, self._state, self._outbox, self._events = context.api, context.state, context.outbox, context.events
        self._owns, self._backlog = context.owns, backlog
        self._queue = WorkQueue(self._report, stage="reporting")

    def note(self, keys: Iterable[JobKey]) -> None:
        for key in keys:
            self._queue.add_after(key, _LONE_POD_DELAY if isinstance(key, str) else _GANG_DELAY)

    async def run(self) -> None:
        await self._queue.run()

    async def _report(self, key: JobKey) -> bool:
        with faults.contained("reporting", job=key):
            self._post(key)
        return True

    def _post(self, key: JobKey) -> None:
        eq_class = self._backlog.class_of(key)
        for listed in eq_class.jobs[key].pods if eq_class else ():
            # The backlog lags behind the state while a batch is being committed.
            if (pod := self._state.pods.get(listed.uid)) and self._untold(pod):
                self._outbox.post_status(pod.uid, partial(self._tell_pod, pod.uid))
        group_charge = self._state.workloads.by_uid.get(key) if isinstance(key, str) else None
        if group_charge and group_charge.subject is Subject.GROUP:
            self._post_group(group_key(group_charge.namespace, group_charge.name, GroupApi.VOLCANO), GroupApi.VOLCANO)
        for gang in () if isinstance(key, str) else self._state.gangs.of_job(key):
            for api in gang.groups:
                self._post_group(gang.key, api)

    def _post_group(self, key: GangKey, api: GroupApi) -> None:
        self._outbox.post_status((key, api), partial(self._tell_group, key, api))

    def _untold(self, pod: Pod) -> Rejection | None:
        rejection = self._backlog.reason(self._state.gangs.job_key(pod))
        if rejection and self._state.waits(pod) and not (pod.told and _still_true(pod.told.message, rejection)):
            return rejection
        return None

    async def _tell_pod(self, uid: str) -> None:
        pod = self._state.pods.get(uid)
        if pod and (rejection := self._untold(pod)):
            reason = condition_reason(rejection)
            reservation = self._state.reservations.by_job.get(uid)
            nominated = reservation.node if reservation and reservation.victims else ""
            if await pods.tell(self._api, pod, pod.version, reason, rejection.message, nominated=nominated):
                self._events.failed(pod, rejection.message)

    async def _tell_group(self, key: GangKey, api: GroupApi) -> None:
        gang = self._state.gangs.by_key.get(key)
        if gang and api in gang.groups and self._answers_for(gang, api):
            group = gang.groups[api]
            group_charge = self._state.workloads.by_uid.get(group.uid)
            if not (group_charge and group_charge.pending):
                await groups.write_status(self._api, gang, group, self._backlog.reason(gang.job_key))
            elif (rejection := self._backlog.reason(group.uid)) and not self._state.reservations.assumed_for(group.uid):
                await groups.keep_pending(self._api, group, rejection)

    def _answers_for(self, gang: Gang, api: GroupApi) -> bool:
        """Return whether this replica writes the group's status.

        A group without a pod of ours may be another scheduler's, but Volcano makes no pods before it is queued."""
        unqueued = api is GroupApi.VOLCANO and gang.groups[api].status.get("phase") in UNQUEUED
        ours = gang.had_members or (unqueued and Subject.GROUP not in self._state.workloads.paused)
        return ours and self._owns(self._state.gangs_shard(gang.job_key))


def condition_reason(rejection: Rejection) -> str:
    if all(cause.on_any_node for cause in rejection.causes) and rejection.reason in _ON_ANY_NODE:
        return _ON_ANY_NODE[rejection.reason]
    return _CONDITION_REASONS.get(rejection.reason, "Unschedulable")


def _still_true(message: str, rejection: Rejection) -> bool:
    """Return whether the message still fits the rejection.

    The message may be an earlier owner's, whose rejection put the emphasis elsewhere."""
    if message.startswith(rejection.headline):
        return True
    named = [cause for cause in rejection.every_cause if cause.text in message]
    named.sort(key=lambda cause: message.index(cause.text))
    candidates = (rejection._replace(causes=tuple(named[: count + 1])) for count in range(len(named)))
    return any(message.startswith(earlier.headline) and not rejection.outdates(earlier) for earlier in candidates)
