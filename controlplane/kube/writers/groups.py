"""The status of PodGroups, in the terms of each API."""

from collections import Counter
from typing import NamedTuple

from cache.model.decision import QUEUE_REASONS, Reason, Rejection
from cache.model.gang import GroupApi, PodGroup
from cache.model.pod import Phase
from cache.state.group_quota import QUEUED, UNQUEUED
from cache.state.jobs.gang import Gang, State
from controlplane.kube.writers.timestamps import micro_timestamp, moment, timestamp
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Object
from watchers.readers.gangs import group_kind

_VOLCANO_CONDITIONS = ("Scheduled", "Unschedulable")
_UPSTREAM_CONDITIONS = {GroupApi.UPSTREAM_ALPHA: "PodGroupScheduled", GroupApi.UPSTREAM: "PodGroupInitiallyScheduled"}


class _Census(NamedTuple):
    minimum: int
    pods: int
    placed: int
    running: int
    succeeded: int
    failed: int


async def write_status(api: Api, gang: Gang, group: PodGroup, rejection: Rejection | None) -> None:
    if group.api in _UPSTREAM_CONDITIONS:
        await _write_upstream(api, gang, group, rejection)
    elif group.api is not GroupApi.JOB:
        await _write_phase(api, gang, group, rejection)


async def _write_upstream(api: Api, gang: Gang, group: PodGroup, rejection: Rejection | None) -> None:
    """Write the status of Kubernetes' own PodGroup.

    The condition tells of the first start, and so never goes back from True."""
    kind = _UPSTREAM_CONDITIONS[group.api]
    own, others = _conditions(group, (kind,))
    old = own[0] if own else {}
    if old.get("status") == "True":
        return
    # A member may have ended before this is written. While the gang waits, one that failed has had no start.
    ended = [member for member in gang.finished.values() if not rejection or member.state is State.SUCCEEDED]
    placed = gang.count(State.BOUND) + sum(member.pod.created >= group.created for member in ended)
    wanted: Object
    if placed >= max(1, group.rule.minimum):
        wanted = {"status": "True", "reason": "Scheduled", "message": "Enough of its pods were bound."}
    elif group.problem:
        wanted = {"status": "False", "reason": "SchedulerError", "message": group.problem}
    elif rejection:
        wanted = {"status": "False", "reason": "Unschedulable", "message": rejection.headline}
    else:
        return
    wanted |= {"type": kind, "observedGeneration": group.generation}
    if not wanted.items() <= old.items():
        since = old.get("lastTransitionTime") if old.get("status") == wanted["status"] else None
        await _patch(api, group, {"conditions": [*others, wanted | {"lastTransitionTime": since or timestamp()}]})


async def _write_phase(api: Api, gang: Gang, group: PodGroup, rejection: Rejection | None) -> None:
    live = [member.pod for member in gang.members.values() if not member.pod.terminating]
    if rejection:  # What an earlier run left behind must not make a waiting gang look started.
        live = [pod for pod in live if not pod.finished or gang.is_of_this_run(pod)]
    phases = Counter(pod.phase for pod in live)
    counts = {"running": phases[Phase.RUNNING], "succeeded": phases[Phase.SUCCEEDED], "failed": phases[Phase.FAILED]}
    census = _Census(group.rule.minimum, len(live), sum(bool(pod.node) for pod in live), **counts)
    volcano = group.api is GroupApi.VOLCANO
    wanted = counts | (_volcano(group, census, rejection) if volcano else _coscheduling(group, census))
    # Typed clients leave out a count of 0.
    if any((group.status.get(name) or None) != (value or None) for name, value in wanted.items()):
        await _patch(api, group, wanted)


async def enqueue(api: Api, group: PodGroup) -> None:
    """Mark the group as queued, which lets Volcano's controllers create its pods."""
    await _patch(api, group, {"phase": QUEUED, "conditions": _conditions(group)[1]})


async def fence(api: Api, group: PodGroup, cause: str) -> None:
    """Change the group's resourceVersion, so that no admission that was assumed for this version can be written."""
    condition = {"type": "Unschedulable", "status": "True", "reason": "SchedulerError", "message": cause}
    await _patch(
        api, group, {"conditions": [*_conditions(group)[1], condition | {"transitionID": micro_timestamp(moment())}]}
    )


async def keep_pending(api: Api, group: PodGroup, rejection: Rejection) -> None:
    condition = _condition(group, "Unschedulable", "NotEnoughResources", rejection.headline)
    if condition or group.status.get("phase") != "Pending":
        await _patch(api, group, {"phase": "Pending"} | condition)


async def _patch(api: Api, group: PodGroup, status: Object) -> None:
    path = group_kind(group.api).path(group.key.namespace, group.key.name)
    patch = {"metadata": {"resourceVersion": str(group.version)}, "status": status}
    if group.api is GroupApi.VOLCANO or not await _patch_subresource(api, path, patch):
        await api.call("PATCH", path, patch, content_type=MERGE_PATCH)


async def _patch_subresource(api: Api, path: str, patch: Object) -> bool:
    """Patch `/status`. Return False where the installed CRD has none, and so keeps the status in the object itself."""
    try:
        await api.call("PATCH", f"{path}/status", patch, content_type=MERGE_PATCH)
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return True


def _coscheduling(group: PodGroup, census: _Census) -> Object:
    minimum, pods, _, running, succeeded, failed = census
    phase = group.status.get("phase")
    if phase not in ("Finished", "Failed"):
        if succeeded >= minimum:
            phase = "Finished"
        elif failed and failed + running + succeeded >= minimum:
            phase = "Failed"
        elif running + succeeded >= minimum:
            phase = "Running"
        else:
            phase = "Pending" if pods < minimum else "Scheduling"
    began = group.status.get("scheduleStartTime") or (phase != "Pending" and timestamp())
    return {"phase": phase} | ({"scheduleStartTime": began} if began else {})


def _volcano(group: PodGroup, census: _Census, rejection: Rejection | None) -> Object:
    if census.placed - (census.failed if rejection else 0) >= census.minimum:
        phase = "Completed" if census.succeeded + census.failed == census.placed == census.pods else "Running"
        return {"phase": phase} | _condition(group, "Scheduled", "MinimumMet", "Enough of its pods are bound.")
    if group.status.get("phase") == "Completed" and census.placed == census.pods:
        return {}
    if group.problem:
        return {"phase": "Pending"} | _condition(group, "Unschedulable", "Invalid", group.problem)
    if rejection is None:
        # Pods that wait will soon be bound or get a reason. Without any, an earlier condition has become untrue.
        own, others = _conditions(group)
        return {"phase": QUEUED} | ({"conditions": others} if own and census.placed == census.pods else {})
    reason = "NotEnoughTasks" if rejection.reason is Reason.MEMBERS_MISSING else "NotEnoughResources"
    unpaid = rejection.reason in QUEUE_REASONS and group.status.get("phase") in UNQUEUED
    phase = "Unknown" if census.running else "Pending" if unpaid else QUEUED
    return {"phase": phase} | _condition(group, "Unschedulable", reason, rejection.headline)


def _condition(group: PodGroup, kind: str, reason: str, message: str) -> Object:
    """Return a patch that replaces the scheduler's conditions with this one, or none if it stands already."""
    wanted = {"type": kind, "status": "True", "reason": reason, "message": message}
    own, others = _conditions(group)
    if len(own) == 1 and wanted.items() <= own[0].items():
        return {}
    return {"conditions": [*others, wanted | {"lastTransitionTime": timestamp()}]}


def _conditions(group: PodGroup, kinds: tuple[str, ...] = _VOLCANO_CONDITIONS) -> tuple[list[Object], list[Object]]:
    """Return the scheduler's conditions, and everyone else's."""
    listed = group.status.get("conditions")
    existing = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    own = [each for each in existing if each.get("type") in kinds]
    return own, [each for each in existing if each not in own]
