"""The one status that each job has. The commands, the API, the dashboard, the metrics and the simulator all show it."""

from collections.abc import Iterable, Iterator
from enum import StrEnum

from cache.backlog.backlog import Backlog
from cache.model.decision import Reason
from cache.model.gang import JobKey
from cache.model.pod import Phase, Pod
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from watchers.readers.kueue_keys import MANAGED_LABEL


class Status(StrEnum):
    """A job's status. Where the parts of a job differ, the status that is listed first is the job's."""

    REPAIRING = "repairing"
    RUNNING_IN_PART = "running in part"
    INVALID = "invalid"
    HELD = "held"
    BACKING_OFF = "backing off"
    WAITING = "waiting"
    WAITING_FOR_CHECKS = "waiting for checks"
    STARTING = "starting"
    RUNNING = "running"
    FAILED = "failed"
    SUCCEEDED = "succeeded"


FINISHED = frozenset((Status.FAILED, Status.SUCCEEDED))
STARTED = frozenset((Status.REPAIRING, Status.RUNNING_IN_PART, Status.STARTING, Status.RUNNING))
_BY_REASON = {Reason.INVALID: Status.INVALID, Reason.HELD: Status.HELD}


def status_of(state: ClusterState, backlog: Backlog, records: Iterable[Pod | Workload]) -> Status:
    """Return the status of the job that has these pods and Workloads, of which there is at least one."""
    found = set(_of_parts(state, backlog, records))
    if len(found) == 1:
        return found.pop()
    if not found.isdisjoint(STARTED) and found - STARTED - FINISHED:
        found.add(Status.RUNNING_IN_PART)
    return next(each for each in Status if each in found)


def _of_parts(state: ClusterState, backlog: Backlog, records: Iterable[Pod | Workload]) -> Iterator[Status]:
    workloads, pods = list[Workload](), list[Pod]()
    for record in records:
        pods.append(record) if isinstance(record, Pod) else workloads.append(record)
    for workload in workloads:
        # A PodGroup that has its quota says less than its pods do.
        if workload.subject is Subject.WORKLOAD or not pods or _lacks_quota(state, workload):
            yield _of_workload(state, backlog, workload)
    has_workload = any(each.subject is Subject.WORKLOAD for each in workloads)
    own = (pod for pod in pods if not (has_workload and (pod.pod_set or pod.gated or pod.finished)))
    for key, pod in ((state.gangs.job_key(pod) if pod.membership else pod.uid, pod) for pod in own):
        yield _of_pod(state, backlog, pod, key)


def _lacks_quota(state: ClusterState, workload: Workload) -> bool:
    return not (workload.admission or state.reservations.assumed_for(workload.uid))


def _of_workload(state: ClusterState, backlog: Backlog, workload: Workload) -> Status:
    remarks = workload.remarks
    if workload.finished:
        return Status.SUCCEEDED if workload.past.outcome == "Succeeded" else Status.FAILED
    if workload.evicted_at or (_lacks_quota(state, workload) and remarks.kept_out):
        return Status.BACKING_OFF if remarks.kept_out in ("", "backing off") else Status.HELD
    if _lacks_quota(state, workload):
        return Status.INVALID if workload.problem else _of_waiting(backlog, workload.uid)
    if not workload.admitted_at:
        return Status.WAITING_FOR_CHECKS if remarks.awaited_checks else Status.STARTING
    admitted = state.workloads.admitted.get(workload.uid)
    if workload.uid in state.repairs.lacking or (admitted and (admitted.has_lost_a_pod or admitted.lost)):
        return Status.REPAIRING
    pods = state.workloads.pods_of(workload).values()
    phases = [pod.phase for pod in pods if pod.node and not (pod.finished or pod.terminating)]
    if not pods:  # They may be in another cluster.
        return Status.RUNNING if remarks.pods_ready else Status.STARTING
    if Phase.RUNNING not in phases:
        return Status.STARTING
    if len(phases) < sum(each.size for each in workload.templates):
        return Status.RUNNING_IN_PART
    return Status.STARTING if Phase.PENDING in phases else Status.RUNNING


def _of_pod(state: ClusterState, backlog: Backlog, pod: Pod, key: JobKey) -> Status:
    if pod.phase is Phase.SUCCEEDED:
        return Status.SUCCEEDED
    if key in state.repairs.broken_gangs or pod.uid in state.repairs.lost_pods:
        return Status.REPAIRING
    if pod.phase is Phase.FAILED:
        return Status.RUNNING_IN_PART if _is_missed(state, pod) else Status.FAILED
    if pod.uid in state.footprints:
        return Status.RUNNING if pod.phase is Phase.RUNNING else Status.STARTING
    if pod.terminating:
        return Status.FAILED
    return Status.HELD if pod.gated and MANAGED_LABEL not in pod.labels else _of_waiting(backlog, key)


def _is_missed(state: ClusterState, failed: Pod) -> bool:
    """Return whether the pod's gang runs on with fewer pods than its minimum."""
    gang = state.gangs.of_pod(failed)
    if not (gang and gang.rule):
        return False
    members = [each.pod for each in gang.members.values()]
    working = sum(pod.phase is not Phase.FAILED and bool(pod.node) for pod in members)
    return working < gang.rule.minimum and any(pod.node and not pod.finished for pod in members)


def _of_waiting(backlog: Backlog, key: JobKey) -> Status:
    eq_class = backlog.class_of(key)
    rejection = eq_class and (eq_class.jobs[key].obstacle or eq_class.told)
    return _BY_REASON.get(rejection.reason, Status.WAITING) if rejection else Status.WAITING
