"""Applies a gang's topology rules to a workload whose pods will join it, so that an admitted job fits."""

from collections.abc import Iterator, Sequence

from cache.model.gang import GangKey, combined_layout
from cache.model.selectors import matches
from cache.model.topology import Layout, Part, Shunned, Slice
from cache.model.workload import Template, Workload
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import PLACED


def layout_of(state: ClusterState, workload: Workload) -> tuple[Part, ...]:
    """Return one part for each gang with a layout that the workload's templates name."""
    by_gang: dict[GangKey, list[int]] = {}
    for index, template in enumerate(workload.templates):
        if template.membership:
            by_gang.setdefault(template.membership.gang, []).append(index)
    parts = []
    for key, indexes in by_gang.items():
        if layout := _layout(state, key, [workload.templates[index] for index in indexes]):
            anchors = frozenset(nodes_of(state, key, without=workload.uid))
            shunned = Shunned(layout.apart, key.namespace, key.name if anchors else "") if layout.apart else None
            subgroups = tuple(_subgroups(layout, workload.templates, indexes))
            parts.append(Part(tuple(indexes), layout.near, anchors, subgroups, shunned=shunned))
    return tuple(parts)


def nodes_of(state: ClusterState, key: GangKey, without: str = "") -> Iterator[str]:
    """Yield the nodes on which a gang has pods, or which admitted workloads keep for it."""
    gang = state.gangs.by_key.get(key)
    for uid, member in gang.members.items() if gang else ():
        if member.state in PLACED:
            yield state.nodes.names[state.footprints[uid].row]
    for uid, workload in state.gangs.workloads.get(key, {}).items():
        kept = state.reservations.admitted.get(uid, {}) if uid != without else {}
        for template in workload.templates:
            if template.name in kept and template.membership and template.membership.gang == key:
                yield from kept[template.name].free


def _layout(state: ClusterState, key: GangKey, templates: Sequence[Template]) -> Layout | None:
    """Return the layout of the gang's object, with what the templates say where that is silent."""
    gang = state.gangs.by_key.get(key)
    declared = (template.membership.rule for template in templates if template.membership)
    return combined_layout([gang.rule if gang else None, *declared])


def _subgroups(layout: Layout, templates: Sequence[Template], indexes: Sequence[int]) -> Iterator[Part]:
    """Yield the subgroups that must each share a domain.

    Where the label that tells subgroups apart is not on the template, its controller sets it pod by pod. The pod set
    is then cut into slices of the subgroups' size."""
    whole: dict[tuple[int, tuple[str, ...]], list[int]] = {}
    for index in indexes:
        labels = templates[index].pod.labels
        number = next((i for i, rule in enumerate(layout.subgroups) if matches(rule.selector, labels)), None)
        if number is None or not ((rule := layout.subgroups[number]).near and rule.near.hard):
            continue
        if all(values := tuple(labels.get(key, "") for key in rule.keys)):
            whole.setdefault((number, values), []).append(index)
        else:
            yield Part((index,), slices=(Slice(rule.near.level, rule.size),))
    for (number, _), sets in whole.items():
        yield Part(tuple(sets), layout.subgroups[number].near)
