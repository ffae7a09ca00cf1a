"""What a workload's topology requests mean on the flavors that its pod sets are given."""

from collections.abc import Sequence
from functools import lru_cache

from cache.model.queue import Flavor
from cache.model.selectors import Operator, Requirement
from cache.model.shape import Shape, altered
from cache.model.topology import Level, Nearness, Part, SetLayout, Slice


def objection(layout: SetLayout | None, flavor: Flavor, others: Sequence[Flavor]) -> str:
    """Why a pod set cannot have this flavor. `others` are the flavors that it would compete with."""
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
    """A node that lacks one of the labels is outside the topology."""
    labelled = tuple(Requirement(label, Operator.EXISTS) for label in levels)
    rule = original.rule._replace(selector=tuple(each + labelled for each in original.rule.selector))
    return altered(original, rule=rule)


def parts_of(sets: Sequence[tuple[SetLayout | None, tuple[str, ...]]]) -> tuple[Part, ...]:
    """From each set's layout, and the levels of its flavor."""
    parts: dict[str | int, Part] = {}
    for index, (layout, levels) in enumerate(sets):
        if layout and layout.labels and levels:
            near = layout.near and Nearness(Level(layout.near.level.label, among=levels), layout.near.hard)
            slices = tuple(Slice(Level(level.label, among=levels), size) for level, size in layout.slices)
            known = parts.get(layout.group or index, Part((), near, slices=slices))
            parts[layout.group or index] = known._replace(sets=(*known.sets, index))
    return tuple(parts.values())
