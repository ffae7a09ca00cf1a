"""Says how a job stands when the planner has no rejection for it."""

from cache.model.pod import Phase, Pod
from cache.model.workload import Workload
from cache.state.cluster import ClusterState
from controlplane.insight.amounts import counted, listed, moment
from controlplane.insight.stand_ins import is_stand_in
from controlplane.insight.work import Work
from controlplane.scheduler.life_cycle import Status
from watchers.readers.kueue_keys import GATED_BY_ANNOTATION, QUEUE_LABEL

_KEPT_OUT = {
    "deleted": ("It is being deleted.", ""),
    "deactivated": ("Its Workload is deactivated.", "Set spec.active to true in its Workload"),
    "gated": (f"It has the annotation {GATED_BY_ANNOTATION}.", "Have the controller that it names remove it"),
    "suspended": ("It is suspended, and names no queue.", f"Resume it, or give it the label {QUEUE_LABEL}"),
}
_LEAVING = "It is being deleted or evicted, and keeps its place until it has gone."
_USUAL = {
    Status.INVALID: "It cannot be queued as it is written.",
    Status.HELD: "It has a scheduling gate, and is not considered until that is removed.",
    Status.BACKING_OFF: "It has been evicted, and gives up its quota once its pods have gone.",
    Status.WAITING: "Its schedulerName is not one of Rouse's, so another scheduler decides where it runs.",
    Status.STARTING: "It has its place, and its pods are not all running yet.",
    Status.RUNNING: "It has its place, and waits for nothing.",
    Status.RUNNING_IN_PART: "It runs with fewer pods than it asks for.",
    Status.REPAIRING: "It has lost a node, and its missing pods go ahead of other work.",
    Status.SUCCEEDED: "It succeeded.",
    Status.FAILED: "It failed, or was deleted before it ended.",
}


def summary_of(state: ClusterState, work: Work) -> str:
    workload = work.first if isinstance(work.first, Workload) else None
    pods = [each for each in work.records if isinstance(each, Pod)]
    live = [pod for pod in pods if not pod.finished]
    match work.status:
        case Status.HELD if workload and workload.remarks.kept_out in _KEPT_OUT:
            return _KEPT_OUT[workload.remarks.kept_out][0]
        case Status.BACKING_OFF if workload and not workload.evicted_at:
            when = f"at {moment(at)}" if (at := workload.remarks.requeue_at) > state.now else "soon"
            return f"It was evicted, and goes back into its queue {when}."
        case Status.WAITING if is_stand_in(workload):
            return "It has no pods and no Workload at the moment."
        case Status.WAITING if any(pod.gated for pod in live):
            return "It has no Workload yet. A group gets one once all its pods exist."
        case Status.REPAIRING if lost := sorted({pod.node for pod in pods if pod.uid in state.repairs.lost_pods}):
            return f"It has lost {listed(lost)}, and its missing pods go ahead of other work."
        case Status.WAITING_FOR_CHECKS:
            checks = (
                name for each in work.records if isinstance(each, Workload) for name in each.remarks.awaited_checks
            )
            return f"It has its quota, and waits for the admission check {listed(dict.fromkeys(checks))}."
        case Status.STARTING if not live:
            return "It has its quota, and its pods are yet to be made."
        case Status.STARTING if unbound := sum(not (pod.uid in state.footprints or pod.ours) for pod in live):
            return f"It has its quota. Another scheduler has yet to place {counted(unbound, 'pod')} of it."
        case Status.STARTING | Status.RUNNING if live and all(pod.terminating for pod in live):
            return _LEAVING
        case Status.RUNNING_IN_PART if failed := sum(pod.phase is Phase.FAILED for pod in pods):
            return f"{_USUAL[work.status]} {counted(failed, 'pod')} failed."
    return _USUAL[work.status]


def message_of(work: Work) -> str:
    """Return what the job's object says of the cause."""
    first = work.first
    if isinstance(first, Pod) or work.status in (Status.RUNNING, Status.STARTING, Status.RUNNING_IN_PART):
        return work.problem
    return first.problem or first.remarks.message


def advice_for(work: Work) -> str:
    first = work.first
    if work.status is Status.INVALID:
        return "Correct the field that the message names, or create what it refers to"
    is_kept_out = work.status is Status.HELD and isinstance(first, Workload) and first.remarks.kept_out in _KEPT_OUT
    return _KEPT_OUT[first.remarks.kept_out][1] if is_kept_out and isinstance(first, Workload) else ""


def remark_on(state: ClusterState, work: Work) -> str | None:
    """Return one line for a list, unless the status says it all."""
    return None if work.status in (Status.RUNNING, Status.SUCCEEDED) else message_of(work) or summary_of(state, work)
