"""Works out what a running workload is missing: nodes for the pods that have lost theirs, or else more pods."""

from collections import Counter
from dataclasses import replace

from cache.model.amendment import Amendment, by_rank, in_runs
from cache.model.queue import JOBS, with_limits
from cache.model.topology import Nearness, SetLayout
from cache.model.workload import Admission, Resizing, Template, Workload, total_demand
from cache.state.cluster import ClusterState
from cache.state.jobs.admitted import AdmittedWorkload


def missing_part(state: ClusterState, workload: Workload) -> tuple[Workload, Amendment] | None:
    """Return the workload with only its missing pods, and how their admission amends its own."""
    admitted, lost = state.workloads.admitted.get(workload.uid), state.repairs.lacking.get(workload.uid)
    if admitted is None or len(workload.templates) != len(admitted.admission.sets):
        return None
    if not (state.repairs.enabled if lost else _may_grow(state, workload)):
        return None
    admission, templates, nodes, anchors = as_it_runs(state, workload), [], [], []
    ranks = [by_rank(each) for each in admission.sets]
    working = [set(each) - set((lost or {}).get(t.name, ())) for t, each in zip(workload.templates, ranks, strict=True)]
    for index, (template, assignment) in enumerate(zip(workload.templates, admission.sets, strict=True)):
        near, size, layout = _partners(workload, template, working), template.size - assignment.size, template.layout
        if lost:
            missing = _positions(ranks[index], lost.get(template.name, Counter()))
            if missing and layout and layout.slices:
                missing, layout, near = _one_slice(ranks[index], missing, layout, near)
            size, ranks[index] = len(missing), ["" if i in missing else name for i, name in enumerate(ranks[index])]
        least = size if lost or (layout and layout.slices) else min(size, 1)
        templates.append(template._replace(size=size, minimum=least, layout=layout))
        nodes.append(tuple(ranks[index]))
        anchors.append(frozenset(near))
    replaced = (each._replace(size=t.size if lost else 0) for each, t in zip(admission.sets, templates, strict=True))
    limits = state.queues.limits_for(admission.queue, workload.namespace, workload.terms)
    paid = with_limits(total_demand(replaced, workload), limits)
    if not lost and (account := state.queues.accounts.get(admission.queue)) and account.queue.groups is None:
        paid = ((JOBS, 1),)
    amendment = Amendment(admission, tuple(nodes), tuple(anchors), paid, repairs=bool(lost))
    return replace(workload, templates=tuple(templates)), amendment


def pods_to_give_up(state: ClusterState, workload: Workload) -> frozenset[str]:
    """Return the uids of the victims that still have a place in the workload's admission, and can go alone."""
    admitted = state.workloads.admitted.get(workload.uid)
    return frozenset(admitted.charged_alone.keys() & state.reservations.by_victim.keys() if admitted else ())


def as_it_runs(state: ClusterState, workload: Workload, without: frozenset[str] = frozenset()) -> Admission:
    """Return the admission with the nodes that its pods really have, and with only the pods that are still needed.

    `without` are the uids of pods whose places are given up."""
    admitted, sets = state.workloads.admitted[workload.uid], []
    for template, assignment in zip(workload.templates, admitted.admission.sets, strict=True):
        gone = without.intersection(admitted.covered.get(template.name, ()))
        size = min(assignment.size, template.size) - len(gone)
        names = _nodes(state, admitted, template, by_rank(assignment), without)[:size] if assignment.nodes else []
        sets.append(assignment._replace(size=size, nodes=in_runs(names)))
    return admitted.admission._replace(sets=tuple(sets))


def _nodes(
    state: ClusterState, admitted: AdmittedWorkload, template: Template, stored: list[str], without: frozenset[str]
) -> list[str]:
    """Return a node for each rank. A pod that went elsewhere takes the rank of an assignment that is gone."""
    if (assigned := admitted.nodes.get(template.name)) is None:
        return stored
    placed = (state.footprints.get(uid) for uid in admitted.covered.get(template.name, ()) if uid not in without)
    left = Counter(state.nodes.names[each.row] for each in placed if each) + assigned.kept()
    ranks = []
    for name in stored:
        ranks.append(name if left[name] > 0 else "")
        left[name] -= 1
    others = left.elements()
    return [found for name in ranks if (found := name or next(others, ""))]


def _may_grow(state: ClusterState, workload: Workload) -> bool:
    pods = state.workloads.pods_of(workload) if workload.resizes is Resizing.BY_ROUSE else {}
    return workload.uid in state.repairs.short_since and state.reservations.by_victim.keys().isdisjoint(pods)


def _partners(workload: Workload, template: Template, working: list[set[str]]) -> set[str]:
    """Return the working nodes of the pod set, and of those that share its domain."""
    group = template.layout.group if template.layout else ""
    pairs = zip(workload.templates, working, strict=True)
    return set().union(
        *(nodes for t, nodes in pairs if t is template or (group and t.layout and t.layout.group == group))
    )


def _positions(ranks: list[str], lost: Counter[str]) -> set[int]:
    left, found = Counter(lost), set()
    for index, name in reversed(list(enumerate(ranks))):
        if left[name] > 0:
            left[name] -= 1
            found.add(index)
    return found


def _one_slice(
    ranks: list[str], missing: set[int], layout: SetLayout, near: set[str]
) -> tuple[set[int], SetLayout, set[str]]:
    """Narrow a repair to the smallest slice around its first pod that has survivors. The others follow in turn."""
    first, narrower = min(missing), None
    for depth, (level, size) in reversed(list(enumerate(layout.slices))):
        run = set(range(first // size * size, min(first // size * size + size, len(ranks))))
        if survivors := {ranks[index] for index in run - missing}:
            return narrower or run & missing, SetLayout(Nearness(level), layout.slices[depth + 1 :]), survivors
        narrower = run
    return narrower or missing, layout, near
