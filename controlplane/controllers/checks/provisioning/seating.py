"""Assigns nodes to a Workload whose quota was reserved before they existed."""

from collections import Counter
from collections.abc import Mapping

from cache.model.decision import Rejection
from cache.model.job import Job, PodSet, Repeated
from cache.model.queue import Flavor
from cache.state.cluster import ClusterState
from controlplane.controllers.checks.case import Case
from controlplane.planning.flavors import on_nodes
from controlplane.planning.place import place
from controlplane.planning.scores import Placement
from watchers.readers.fields import Fields
from watchers.workloads.admission import HOSTNAME_LEVEL, admission_of


def seat(view: ClusterState, case: Case, updates: list[Fields], placement: Placement) -> str:
    """Edits the admission, if all its pods fit under the checks' `updates`. Otherwise it returns why not."""
    workload, grant = case.workload, case.workload.grant
    assert grant
    account = view.queues.accounts.get(grant.queue)
    if account is None:
        return f"{grant.queue} does not exist"
    if any(each.nodes for each in grant.sets):
        return ""
    chosen: dict[int, tuple[Flavor, ...]] = {}
    for index, granted in enumerate(grant.sets):
        flavors = filter(None, map(view.queues.flavors.get, sorted({stock[0] for stock, _ in granted.each})))
        selectors = (each.child("nodeSelector").labels() for each in updates if each.text("name") == granted.name)
        chosen[index] = (*(flavor._replace(autoscaled=False) for flavor in flavors), *map(_as_flavor, selectors))
    sets = tuple(PodSet(each.pod.shape, each.pod.matches, Repeated(each.pod, each.size)) for each in workload.templates)
    whole = Job(workload.uid, grant.queue, workload.priority, workload.created, 0, sets, workload=workload)
    if (job := on_nodes(whole, account.queue, [each.size for each in grant.sets], chosen)) is None:
        return ""
    plan = place(view, job, placement)
    if isinstance(plan, Rejection):
        return plan.message
    seats = {template.pod.uid: Counter[str]() for template in workload.templates}
    for assignment in plan.assignments:
        seats[assignment.pod.uid][assignment.node] += 1
    placed = (each._replace(nodes=tuple(on.items())) for each, on in zip(grant.sets, seats.values(), strict=True))

    def hostname(name: str) -> str | None:
        node = view.nodes.get(name)
        return node.labels.get(HOSTNAME_LEVEL) if node else None

    case.record.raw_status["admission"] = admission_of(grant._replace(sets=tuple(placed)), hostname)
    return ""


def _as_flavor(selector: Mapping[str, str]) -> Flavor:
    return Flavor("", tuple(sorted(selector.items())))
