"""A quick proof that no domains have the room. A search for victims asks once for each victim, and mostly gets a no."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cache.model.job import Job, PodSet
from cache.model.resources import Resources, resources
from cache.model.topology import Level, Part
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import Codes
from controlplane.planning.bounds import Bound
from controlplane.planning.topology.apart import Distance
from controlplane.planning.topology.domain_capacity import ROUNDING, room_by_domain, shared_code

_MOST_KINDS = 4


class _Lots(NamedTuple):
    """So many pods must start in subgroups or slices, each in one domain and with `fewest` to `most` of them."""

    pods: int
    level: Level
    fewest: int
    most: int
    each: Resources = ()
    """What each takes at least, where its pods differ."""


class _Demand(NamedTuple):
    """So many pods of these kinds must start."""

    pods: int
    kinds: tuple[PodSet, ...]
    lots: tuple[_Lots, ...]


def may_fit(state: ClusterState, job: Job) -> bool:
    """False only if its minimums cannot be placed. The job has needs."""
    for part, demands in _demands(job):
        allowed = Distance(state, job.key, part.shunned).allowed if part.shunned else True
        for demand in demands:
            slots = _slots(state, job, demand.kinds) * allowed
            if not any(_has_room(state, part, demand, codes, slots) for codes in _divisions(state, part)):
                return False
    return True


def _slots(state: ClusterState, job: Job, kinds: tuple[PodSet, ...]) -> Amounts:
    if len(kinds) == 1:
        return Bound(state, job, kinds[0]).takes()
    # A pod of any kind takes at least what they all ask for.
    least = _least([dict(each.shape.requests) for each in kinds])
    rules = {each.shape.rule for each in kinds}
    return state.nodes.slots(least, np.logical_or.reduce([state.nodes.traits.usable(rule) for rule in rules]))


def _divisions(state: ClusterState, part: Part) -> list[Codes | None]:
    """None stands for the whole cluster."""
    if not (part.near and part.near.hard):
        return [None]
    ladder = state.topology.ladder(part.near.level)
    return [ladder.rungs[rung] for rung in ladder.widest]


def _has_room(state: ClusterState, part: Part, demand: _Demand, codes: Codes | None, slots: Amounts) -> bool:
    fits = (
        np.array([False, slots.sum() >= demand.pods]) if codes is None else room_by_domain(codes, slots) >= demand.pods
    )
    for pods, level, fewest, most, each in demand.lots:
        ladder = state.topology.ladder(level)
        if len(ladder.widest) == 1:
            inner = ladder.rungs[ladder.widest[0]]
            inner = inner if codes is None else state.topology.crossing(codes, inner)
            room = room_by_domain(inner, slots)
            lots = room // fewest
            for name, amount in each:
                free = room_by_domain(inner, (slots > 0) * state.nodes.free.get(name, 0))
                lots = np.minimum(lots, free * ROUNDING // float(amount))
            outer = np.zeros(len(room), np.intp)
            outer[inner] = 1 if codes is None else codes
            fits &= room_by_domain(outer[1:], np.minimum(room, lots * most)[1:], len(fits)) >= pods
    fits[0] = False
    anchors = [state.nodes.rows[name] for name in part.anchors if state.nodes.get(name)]
    return bool(fits[shared_code(codes, anchors)] if anchors and codes is not None else fits.any())


@lru_cache(maxsize=2)
def _demands(job: Job) -> list[tuple[Part, list[_Demand]]]:
    """For each part: one for each of its most numerous kinds of pod, and one for all of them together."""
    found = []
    for part in job.layout:
        alike: dict[Hashable, set[int]] = {}
        for index in part.sets:
            alike.setdefault((job.sets[index].shape, job.sets[index].matches), set()).add(index)
        kinds = sorted(alike.values(), key=lambda sets: -_pods(job, sets))
        choices = [*([each] for each in kinds[:_MOST_KINDS]), *([kinds] if len(kinds) > 1 else ())]
        demands = (_demand(job, part, each) for each in choices)
        found.append((part, [each for each in demands if each.pods > 0]))
    return found


def _demand(job: Job, part: Part, kinds: list[set[int]]) -> _Demand:
    own = set[int]().union(*kinds)
    pods = max((need.pods - _pods(job, set(need.sets) - own) for need in job.minimums), default=0)
    samples = tuple(job.sets[min(each)] for each in kinds)
    return _Demand(pods, samples, tuple(each for each in _lots(job, part, own, pods) if each.pods > 0))


def _lots(job: Job, part: Part, own: set[int], pods: int) -> Iterator[_Lots]:
    for level, size in part.slices:
        if size == 1 or _pods(job, own) % size:
            break
        yield _Lots(pods, level, size, size)
    by_level: dict[Level, list[Part]] = {}
    for lot in part.parts:
        if lot.near and lot.near.hard and not own.isdisjoint(lot.sets):
            by_level.setdefault(lot.near.level, []).append(lot)
    mixed = len({job.sets[index].shape.requests for index in own}) > 1
    for level, lots in by_level.items():
        sizes = [_pods(job, own.intersection(lot.sets)) for lot in lots]
        fewest = max(1, min(lot.need - _pods(job, set(lot.sets) - own) for lot in lots))
        each = _least([_taken(job, lot) for lot in lots]) if mixed else ()
        yield _Lots(pods - _pods(job, own) + sum(sizes), level, fewest, max(sizes), each)


def _taken(job: Job, lot: Part) -> Counter[str]:
    """By the pods that it cannot start without."""
    spare, total = max(0, _pods(job, set(lot.sets)) - lot.need), Counter[str]()
    for pod_set in (job.sets[index] for index in lot.sets):
        total.update({name: amount * max(0, len(pod_set.pods) - spare) for name, amount in pod_set.shape.requests})
    return total


def _least(amounts: Sequence[Mapping[str, int]]) -> Resources:
    return resources({name: min(each.get(name, 0) for each in amounts) for name in amounts[0]})


def _pods(job: Job, sets: set[int]) -> int:
    return sum(len(job.sets[index].pods) for index in sets)
