"""The changes of a Workload's status, with Kueue's conditions and events. Each is one write."""

from collections.abc import Sequence

from cache.model.queue import Check
from cache.model.reservation import PreemptionReason
from cache.model.workload import Admission
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.steps import Event, Step
from controlplane.kube.writers.timestamps import stamp
from watchers.api.protocol import Object
from watchers.workloads import conditions as types
from watchers.workloads.conditions import past_runs

OUT_OF_TIME = "MaximumExecutionTimeExceeded"
_STRAIGHT_BACK = (types.PREEMPTED, types.OUT_OF_SYNC, types.NODE_FAILURES)


def reserve(record: Record, admission: Object, checks: Sequence[str]) -> Step:
    """Write the admission and its checks. Without checks, the Workload is admitted in the same write."""
    message = f"Quota reserved in {admission['clusterQueue']}"
    record.raw_status["admission"] = admission
    record.raw_status.pop("resourceRequests", None)
    record.set(types.QUOTA_RESERVED, True, types.QUOTA_RESERVED, message)
    for kind in (types.EVICTED, types.PREEMPTED):
        if (old := record.conditions[kind]).holds:
            record.set(kind, False, types.QUOTA_RESERVED, f"Previously: {old.message}")
    if (requeued := record.conditions[types.REQUEUED]).reason and not requeued.holds:
        requeue(record)
    set_checks(record, checks)
    if checks:
        return record.status_step(record.notice(types.QUOTA_RESERVED, f"{message}; waiting for {', '.join(checks)}"))
    # The job's own event tells of this. One more would cost as much as the admission.
    return admit(record)._replace(notices=())


def amend(record: Record, admission: Object, reason: str, message: str) -> Step:
    """Replace the admission of a Workload that runs."""
    record.raw_status["admission"] = admission
    record.set(types.AMENDED, True, reason, message, anew=True)
    forget_lack(record)
    return record.status_step(record.notice(reason, message))


def forget_lack(record: Record) -> None:
    """Remove the status that says that the Workload lacks nodes or waits to grow."""
    record.raw_status.pop("unhealthyNodes", None)
    record.unset(types.REPAIRING)
    record.unset(types.GROWING)


def fence(record: Record, cause: str) -> Step:
    """Change the Workload's version. The version in the message makes sure that the write changes something."""
    message = f"An admission was called off at version {record.precondition.version}: {cause}"
    record.set(types.QUOTA_RESERVED, record.reserved, types.QUOTA_RESERVED if record.reserved else "Pending", message)
    return record.status_step()


def applying(checks: Sequence[Check], admission: Admission) -> list[str]:
    """Return the names of the checks that apply to the admission's flavors."""
    flavors = {flavor for each in admission.sets for (flavor, _), _ in each.each}
    return [check.name for check in checks if not (check.flavors and flavors) or check.flavors & flavors]


def set_checks(record: Record, names: Sequence[str]) -> None:
    known = {check.text("name"): check.raw for check in record.checks}
    if names or known:
        record.raw_status["admissionChecks"] = [known.get(name) or _pending(record, name, "") for name in names]


def admit(record: Record) -> Step:
    record.set(types.ADMITTED, True, types.ADMITTED, "The workload has its quota, and all its checks are ready")
    queue = record.status.child("admission").text("clusterQueue")
    return record.status_step(record.notice(types.ADMITTED, f"Admitted by {queue}"))


def preempt(record: Record, reason: PreemptionReason, message: str) -> Step:
    record.set(types.PREEMPTED, True, reason.value, message)
    return evict(record, types.PREEMPTED, message)._replace(notices=[record.notice(types.PREEMPTED, message)])


def evict(record: Record, reason: str, message: str, cause: str = "") -> Step:
    """Mark the Workload as evicted. It keeps its quota until `release`."""
    if record.reserved and not record.evicted:
        _count_eviction(record, reason, cause)
    shown = f"{reason}DueTo{cause}" if reason == types.DEACTIVATED and cause else reason
    record.set(types.EVICTED, True, shown, message, anew=not record.reserved)
    if not record.reserved:
        record.set(types.REQUEUED, False, shown, message)
    record.raw_status.pop("nominatedClusterNames", None)
    record.raw_status.pop("clusterName", None)
    _reset_checks(record, keep_counts=reason != types.DEACTIVATED)
    return record.status_step(record.notice(f"EvictedDueTo{shown}"[:128], message))


def release(record: Record) -> Step:
    """Take the admission from an evicted Workload whose job has stopped, which frees its quota."""
    evicted, admitted, status = record.conditions[types.EVICTED], record.conditions[types.ADMITTED], record.raw_status
    past = past_runs(record.status) + (max(int(record.now) - admitted.since, 0) if admitted.holds else 0)
    forget_lack(record)
    record.unset(types.AMENDED)
    for key in ("admission", types.PAST_RUNS, types.PAST_RUNS_V1BETA1):
        status.pop(key, None)
    if past and not evicted.reason.endswith(OUT_OF_TIME):  # Whoever reactivates it gives it its full time again.
        status[types.PAST_RUNS] = past
    record.set(types.QUOTA_RESERVED, False, "Pending", evicted.message)
    record.set(types.REQUEUED, evicted.reason in _STRAIGHT_BACK, evicted.reason, evicted.message)
    if admitted.holds:
        record.set(types.ADMITTED, False, "NoReservation", "The workload holds no quota")
    if record.conditions[types.PODS_READY].reason:
        record.set(types.PODS_READY, False, "WaitForStart", "Its pods have not started")
    _reset_checks(record, keep_counts=True)
    return record.status_step()


def requeue(record: Record) -> Step:
    reason = record.conditions[types.REQUEUED].reason
    if reason.startswith(types.DEACTIVATED):
        record.set(types.REQUEUED, True, "Reactivated", "The workload is active again")
    elif reason.endswith("Stopped"):
        record.set(types.REQUEUED, True, reason.replace("Stopped", "Restarted"), "Its queue admits again")
    else:
        record.set(types.REQUEUED, True, "BackoffFinished", "The workload has waited out its back-off")
    set_requeue_state(record, record.status.child("requeueState").integer("count"), None)
    return record.status_step()


def set_requeue_state(record: Record, count: int, until: float | None) -> None:
    record.raw_status.pop("requeueState", None)
    if state := ({"count": count} if count else {}) | ({"requeueAt": stamp(until)} if until else {}):
        record.raw_status["requeueState"] = state


def mark_for_deactivation(record: Record, cause: str, message: str, event: str = "") -> Step:
    """Record the cause of a deactivation first, since the spec and the status cannot change in one write."""
    record.set(types.DEACTIVATION, True, cause, message)
    return record.status_step(record.notice(event or cause, message, warns=True))


def finish(record: Record, reason: str, message: str, *notices: Event) -> Step:
    record.set(types.FINISHED, True, reason, message)
    return record.status_step(*notices)


def _pending(record: Record, name: str, message: str) -> Object:
    return {"name": name, "state": "Pending", "message": message, "lastTransitionTime": stamp(record.now)}


def _reset_checks(record: Record, *, keep_counts: bool) -> None:
    for index, check in enumerate(record.checks):
        if (state := check.text("state")) != "Pending":
            fresh = _pending(record, check.text("name"), f"It was {state} when the workload was evicted")
            retries = check.integer("retryCount") + (state == "Retry") if keep_counts else 0
            record.raw_status["admissionChecks"][index] = fresh | ({"retryCount": retries} if retries else {})


def _count_eviction(record: Record, reason: str, cause: str) -> None:
    listed = record.status.child("schedulingStats").children("evictions")
    counts = {(each.text("reason"), each.text("underlyingCause")): each.integer("count") for each in listed}
    counts[reason, cause] = counts.get((reason, cause), 0) + 1
    evictions = [{"reason": key[0], "underlyingCause": key[1], "count": count} for key, count in counts.items()]
    record.raw_status["schedulingStats"] = {"evictions": evictions}
