"""What a workload's topology requests mean on the flavors that its pod sets are given."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from cache.model.queue import Flavor
from cache.model.selectors import Operator, Requirement
from cache.model.shape import Shape, altered
from cache.model.topology import Level, Nearness, Part, SetLayout, Slice, TopologyPool


def objection(layout: SetLayout | None, flavor: Flavor, others: Sequence[Flavor]) -> str:
    """Return why the pod set's topology request rules out this flavor, or the empty string."""
    if layout is None:
        only_on_request = flavor.levels and not all(each.levels for each in others)
        return f"asks for no topology, which flavor {flavor.name} is kept for" if only_on_request else ""
    if not flavor.levels:
        return f"asks for a topology, and flavor {flavor.name} has none" if any(each.levels for each in others) else ""
    if missing := [label for label in layout.labels if label not in flavor.levels]:
        return f"asks for the level {missing[0]}, which the topology of flavor {flavor.name} does not have"
    return ""


@lru_cache(maxsize=1024)
def within_topology(original: Shape, levels: tuple[str, ...]) -> Shape:
    """Return the shape, restricted to nodes that have every level's label."""
    labelled = tuple(Requirement(label, Operator.EXISTS) for label in levels)
    rule = original.rule._replace(selector=tuple(each + labelled for each in original.rule.selector))
    return altered(original, rule=rule)


def parts_of(
    gangs: Sequence[Part], templates: Mapping[int, tuple[SetLayout | None, tuple[str, ...], int, frozenset[str]]]
) -> tuple[Part, ...]:
    """Return the layout of the pod sets that get nodes, numbered anew: their own requests, inside those of their gangs.

    `templates` has, by each set's index in its workload, its request, its flavor's levels, its size and its anchors."""
    position = {index: new for new, index in enumerate(templates)}
    sizes = [size for _, _, size, _ in templates.values()]
    requested: dict[str | int, Part] = {}
    for index, (layout, levels, _, anchors) in enumerate(templates.values()):
        if layout and layout.labels and levels:
            near = layout.near and Nearness(Level(layout.near.level.label, among=levels), layout.near.hard)
            slices = tuple(Slice(Level(level.label, among=levels), size) for level, size in layout.slices)
            known = requested.get(layout.group or index, Part((), near, anchors, slices=slices))
            requested[layout.group or index] = known._replace(sets=(*known.sets, index))

    def renumbered(part: Part) -> Part:
        return part._replace(sets=tuple(position[index] for index in part.sets if index in position))

    parts = list(requested.values())
    for gang in map(renumbered, gangs):
        # A pod set is in one part at each depth. Where two would overlap, its own request comes first.
        inner = [part for part in parts if set(part.sets) <= set(gang.sets)]
        parts = [part for part in parts if part not in inner]
        sets = tuple(index for index in gang.sets if not any(index in part.sets for part in parts))
        taken = {index for part in (*inner, *parts) for index in part.sets}
        inner += [part for part in map(renumbered, gang.parts) if part.sets and taken.isdisjoint(part.sets)]
        inner = [part._replace(need=sum(sizes[index] for index in part.sets)) for part in inner]
        pools = (TopologyPool(len(inner), tuple(range(len(inner)))),) if inner else ()
        parts += [gang._replace(sets=sets, parts=tuple(inner), pools=pools)] if sets else []
    return tuple(parts)
