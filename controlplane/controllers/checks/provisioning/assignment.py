"""Assigns nodes to a Workload whose quota was reserved before they existed."""

from collections.abc import Mapping

from cache.model.decision import Rejection
from cache.model.job import Job, PodSet, Repeated
from cache.model.queue import Flavor
from cache.state.cluster import ClusterState
from controlplane.controllers.checks.case import CheckedWorkload
from controlplane.controllers.workloads.upkeep import spelt
from controlplane.planning.flavors import on_nodes
from controlplane.planning.options import with_nodes
from controlplane.planning.place import place
from controlplane.planning.scores import Placement
from watchers.readers.fields import Fields


def assign_nodes(state: ClusterState, case: CheckedWorkload, updates: list[Fields], placement: Placement) -> str:
    """Add nodes to the admission, if all its pods fit under the checks' `updates`. Otherwise return why not."""
    workload, admission = case.workload, case.workload.admission
    assert admission
    account = state.queues.accounts.get(admission.queue)
    if account is None:
        return f"{admission.queue} does not exist"
    if any(each.nodes for each in admission.sets):
        return ""
    chosen: dict[int, tuple[Flavor, ...]] = {}
    for index, assignment in enumerate(admission.sets):
        names = sorted({flavor for (flavor, _), _ in assignment.each})
        flavors = filter(None, map(state.queues.flavors.get, names))
        selectors = (each.child("nodeSelector").labels() for each in updates if each.text("name") == assignment.name)
        chosen[index] = (*(flavor._replace(autoscaled=False) for flavor in flavors), *map(_as_flavor, selectors))
    sets = tuple(PodSet(each.pod.shape, each.pod.matches, Repeated(each.pod, each.size)) for each in workload.templates)
    whole = Job(workload.uid, admission.queue, workload.priority, workload.created, 0, sets, workload=workload)
    if (job := on_nodes(whole, account.queue, [each.size for each in admission.sets], chosen)) is None:
        return ""
    plan = place(state, job, placement)
    if isinstance(plan, Rejection):
        return plan.message
    placed = admission._replace(sets=with_nodes(admission.sets, workload, plan))
    case.record.raw_status["admission"] = spelt(state, placed)
    return ""


def _as_flavor(selector: Mapping[str, str]) -> Flavor:
    return Flavor("", tuple(sorted(selector.items())))
