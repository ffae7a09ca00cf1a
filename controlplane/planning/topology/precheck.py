"""A quick proof that no domains have room. A victim search asks once for each victim, and mostly gets a no."""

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
from controlplane.planning.topology.anti_affinity import GroupAntiAffinity
from controlplane.planning.topology.domain_capacity import (
    Subgroups,
    anchor_rows,
    required_level,
    room_for_subgroups,
    shared_code,
    widest_divisions,
)

_MOST_KINDS = 4


class _Demand(NamedTuple):
    """So many pods of these kinds must start."""

    kinds: tuple[PodSet, ...]
    pods: list[tuple[int, Subgroups | None]]
    """The number in all, and the number in each kind of subgroup."""


def may_fit(state: ClusterState, job: Job) -> bool:
    """Return False only if the job's minimums cannot be placed. The job must have minimums."""
    for part, demands in _demands(job):
        allowed = GroupAntiAffinity(state, job.key, part.shunned).allowed if part.shunned else True
        divisions = widest_divisions(state, level) if (level := required_level(part)) else [None]
        for demand in demands:
            slots = _slots(state, job, demand.kinds) * allowed
            if not any(_has_room(state, part, demand, codes, slots) for codes in divisions):
                return False
    return True


def _slots(state: ClusterState, job: Job, kinds: tuple[PodSet, ...]) -> Amounts:
    if len(kinds) == 1:
        return Bound(state, job, kinds[0]).takes()
    # A pod of any kind takes at least what they all ask for.
    least = _least([dict(each.shape.requests) for each in kinds])
    rules = {each.shape.rule for each in kinds}
    return state.nodes.slots(least, np.logical_or.reduce([state.nodes.traits.usable(rule) for rule in rules]))


def _has_room(state: ClusterState, part: Part, demand: _Demand, codes: Codes | None, slots: Amounts) -> bool:
    fits = np.logical_and.reduce([room_for_subgroups(state, codes, slots, each) >= pods for pods, each in demand.pods])
    fits[0] = False
    anchors = anchor_rows(state, part)
    return bool(fits[shared_code(codes, anchors)] if anchors and codes is not None else fits.any())


@lru_cache(maxsize=2)
def _demands(job: Job) -> list[tuple[Part, list[_Demand]]]:
    """Return for each part a demand for each of its most numerous kinds of pod, and one for all kinds together."""
    found = []
    for part in job.layout:
        alike: dict[Hashable, set[int]] = {}
        for index in part.sets:
            alike.setdefault((job.sets[index].shape, job.sets[index].matches), set()).add(index)
        kinds = sorted(alike.values(), key=lambda sets: -_pods(job, sets))
        choices = [*([each] for each in kinds[:_MOST_KINDS]), *([kinds] if len(kinds) > 1 else ())]
        demands = (_demand(job, part, each) for each in choices)
        found.append((part, [each for each in demands if each.pods]))
    return found


def _demand(job: Job, part: Part, kinds: list[set[int]]) -> _Demand:
    own = set[int]().union(*kinds)
    pods = max((need.pods - _pods(job, set(need.sets) - own) for need in job.minimums), default=0)
    samples = tuple(job.sets[min(each)] for each in kinds)
    return _Demand(samples, [each for each in ((pods, None), *_subgroups(job, part, own, pods)) if each[0] > 0])


def _subgroups(job: Job, part: Part, own: set[int], pods: int) -> Iterator[tuple[int, Subgroups]]:
    for level, size in part.slices:
        if size == 1 or _pods(job, own) % size:
            break
        yield pods, Subgroups(level, size, size)
    by_level: dict[Level, list[Part]] = {}
    for inner in part.parts:
        if inner.near and inner.near.hard and not own.isdisjoint(inner.sets):
            by_level.setdefault(inner.near.level, []).append(inner)
    mixed = len({job.sets[index].shape.requests for index in own}) > 1
    for level, parts in by_level.items():
        sizes = [_pods(job, own.intersection(inner.sets)) for inner in parts]
        fewest = max(1, min(inner.need - _pods(job, set(inner.sets) - own) for inner in parts))
        each = _least([_least_requests(job, inner) for inner in parts]) if mixed else ()
        yield pods - _pods(job, own) + sum(sizes), Subgroups(level, fewest, max(sizes), each)


def _least_requests(job: Job, inner: Part) -> Counter[str]:
    """Return the requests of the pods that the subgroup cannot start without."""
    spare, total = max(0, _pods(job, set(inner.sets)) - inner.need), Counter[str]()
    for pod_set in (job.sets[index] for index in inner.sets):
        total.update({name: amount * max(0, len(pod_set.pods) - spare) for name, amount in pod_set.shape.requests})
    return total


def _least(amounts: Sequence[Mapping[str, int]]) -> Resources:
    return resources({name: min(each.get(name, 0) for each in amounts) for name in amounts[0]})


def _pods(job: Job, sets: set[int]) -> int:
    return sum(len(job.sets[index].pods) for index in sets)
