"""What topology domains can take of a job's parts. Every figure is an upper bound, exact for pods that are alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import Mask
from cache.model.job import Job, MinMembers
from cache.model.resources import Resources
from cache.model.shape import NodeRule
from cache.model.topology import Level, Part
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.nodes.topology import Ladder
from cache.state.nodes.traits import Codes
from controlplane.planning.bounds import Bound, dominant_share
from controlplane.planning.topology.anti_affinity import GroupAntiAffinity

Slots = dict[int, Amounts]
"""By kind, how many pods each node can take."""
_ROUNDING = 1 + 1e-9


class PodKind(NamedTuple):
    """Pods that want the same room on the same nodes."""

    rule: NodeRule
    requests: Resources
    allowed: Mask
    takes: Amounts
    share: float
    """One pod's dominant share of the cluster."""
    limited: bool = False
    """Whether more than resources decides what a node takes."""


class Subgroups(NamedTuple):
    """Subgroups or slices of `fewest` to `most` pods, each of which needs one domain of the level."""

    level: Level
    fewest: int
    most: int
    requests: Resources = ()
    """The least that each takes, where its pods differ."""


class DomainCapacity:
    def __init__(self, state: ClusterState, job: Job, bounds: Sequence[Bound]) -> None:
        """The job must have minimums and no slices, and `bounds` one entry for each of its pod sets."""
        self.state, self.job, self.bounds = state, job, bounds
        self.root = Part(tuple(range(len(job.sets))), parts=job.layout)
        self.sizes = [len(pod_set.pods) for pod_set in job.sets]
        alike: dict[tuple[NodeRule, Resources], dict[Bound, None]] = {}
        for bound in bounds:
            alike.setdefault((bound.pod_set.shape.rule, bound.pod_set.shape.requests), {})[bound] = None
        self.kinds = [self._kind(list(each)) for each in alike.values()]
        numbers = {bound: number for number, each in enumerate(alike.values()) for bound in each}
        self.kind_of = [numbers[bound] for bound in bounds]
        self.anti_affinities = {
            part.sets: GroupAntiAffinity(state, job.key, part.shunned) for part in job.layout if part.shunned
        }
        self._minimums = [(need, frozenset(need.sets)) for need in job.minimums]

    def permitted(self, part: Part, allowed: Mask) -> Mask:
        return allowed & self.anti_affinities[part.sets].allowed if part.shunned else allowed

    def ladder(self, part: Part) -> Ladder:
        return self.state.topology.ladder(part.near.level) if part.near else Ladder()

    def pods(self, sets: Iterable[int]) -> Counter[int]:
        """Return the number of pods of each kind in these sets."""
        counts = Counter[int]()
        for index in sets:
            counts[self.kind_of[index]] += self.sizes[index]
        return counts

    def is_complete(self, part: Part) -> bool:
        return sum(self.sizes[index] for index in part.sets) >= part.need

    def is_needed(self, part: Part) -> bool:
        return bool(part.pools or self._within(part))

    def least(self, part: Part) -> list[MinMembers]:
        """Return the minimums that the part needs to start at all, roles first."""
        needs = [*self._within(part), MinMembers(max(1, part.need), part.sets)]
        for least, members in part.pools:
            pods = sum(sorted(part.parts[each].need for each in members)[:least])
            needs.append(MinMembers(pods, tuple(index for each in members for index in part.parts[each].sets)))
        return sorted(needs, key=lambda need: len(need.sets))

    def everything(self, part: Part) -> list[MinMembers]:
        left_out = set(self._incomplete(part))
        sets = tuple(index for index in part.sets if index not in left_out)
        return [MinMembers(sum(self.sizes[index] for index in sets), sets)]

    def required_pods(self, needs: Iterable[MinMembers]) -> Counter[int]:
        """Return how many pods of each kind the minimums require, even if all other kinds are placed."""
        required = Counter[int]()
        for pods, sets in needs:
            counts = self.pods(sets)
            spare = counts.total() - pods
            required |= Counter({kind: count - spare for kind, count in counts.items()})
        return required

    def fitting(self, part: Part, needs: Sequence[MinMembers], codes: Codes, slots: Slots) -> Mask:
        """Return for each domain whether it has the part's running pods and may have room for its minimums."""
        rooms = {kind: self._usable_room(part, codes, each) for kind, each in slots.items()}
        fits = np.ones(codes.max(initial=0) + 1, np.bool_)
        for pods, sets in needs:
            fits &= sum(np.minimum(rooms[kind], count) for kind, count in self.pods(sets).items()) >= pods
        if len(slots) > 1:
            fits &= self._have_resources(self.required_pods(needs), codes, slots)
        if anchors := anchor_rows(self.state, part):
            fits &= np.arange(len(fits)) == shared_code(codes, anchors)
        fits[0] = False
        return fits

    def _usable_room(self, part: Part, codes: Codes, slots: Amounts) -> NDArray[np.float64]:
        """Return each domain's room, less what is too scattered for subgroups of equal size."""
        if (level := subgroup_level(part)) and len({self.kind_of[index] for index in part.sets}) == 1:
            size = part.parts[0].need
            if all(size == each.need == sum(self.sizes[index] for index in each.sets) for each in part.parts):
                return room_for_subgroups(self.state, codes, slots, Subgroups(level, size, size))
        return room_by_domain(codes, slots)

    def _have_resources(self, required_pods: Counter[int], codes: Codes, slots: Slots) -> Mask:
        demand = Counter[str]()
        for kind, pods in required_pods.items():
            demand.update({name: amount * pods for name, amount in self.kinds[kind].requests})
        useful, free = np.any(list(slots.values()), axis=0), self.state.nodes.free
        enough = np.ones(codes.max(initial=0) + 1, np.bool_)
        for name, amount in demand.items():
            enough &= room_by_domain(codes, useful * free.get(name, 0)) * _ROUNDING >= float(amount)
        return enough

    def _within(self, part: Part) -> list[MinMembers]:
        return [need for need, sets in self._minimums if len(sets) <= len(part.sets) and sets.issubset(part.sets)]

    def _incomplete(self, part: Part) -> Iterable[int]:
        if not self.is_complete(part):
            return part.sets
        return (index for each in part.parts for index in self._incomplete(each))

    def _kind(self, bounds: list[Bound]) -> PodKind:
        shape = bounds[0].pod_set.shape
        share = dominant_share(self.state, shape)
        allowed = np.logical_or.reduce([bound.allowed for bound in bounds])
        if len({(bound.pod_set.shape, bound.pod_set.matches) for bound in bounds}) == 1:
            takes = bounds[0].takes()
            return PodKind(shape.rule, shape.requests, allowed, takes, share, takes is not bounds[0].slots)
        return PodKind(shape.rule, shape.requests, allowed, self.state.nodes.slots(shape.requests, allowed), share)


def room_by_domain(codes: Codes, amounts: Amounts | NDArray[np.float64], domains: int = 1) -> NDArray[np.float64]:
    return np.bincount(codes, amounts, minlength=domains).astype(np.float64, copy=False)


def room_for_subgroups(
    state: ClusterState, codes: Codes | None, slots: Amounts, subgroups: Subgroups | None
) -> NDArray[np.float64]:
    """Return how many pods of such subgroups each domain can take. Without `codes`, the cluster is domain 1."""
    divisions = widest_divisions(state, subgroups.level) if subgroups else []
    if subgroups is None or len(divisions) != 1:
        return np.array([0.0, slots.sum()]) if codes is None else room_by_domain(codes, slots)
    inner = divisions[0] if codes is None else state.topology.crossing(codes, divisions[0])
    room = room_by_domain(inner, slots)
    counts = room // subgroups.fewest
    for name, amount in subgroups.requests:
        free = room_by_domain(inner, (slots > 0) * state.nodes.free.get(name, 0))
        counts = np.minimum(counts, free * _ROUNDING // float(amount))
    outer = np.zeros(len(room), np.intp)
    outer[inner] = 1 if codes is None else codes
    domains = 2 if codes is None else codes.max(initial=0) + 1
    return room_by_domain(outer[1:], np.minimum(room, counts * subgroups.most)[1:], domains)


def required_level(part: Part) -> Level | None:
    """Return the level of which one domain must take the whole part, if there is one."""
    return part.near.level if part.near and part.near.hard else None


def subgroup_level(part: Part) -> Level | None:
    """Return the level that all of the part's subgroups require, if every one of its pods is in a subgroup."""
    alike = len({each.near for each in part.parts}) == 1
    covered = alike and sum(len(each.sets) for each in part.parts) == len(part.sets)
    return required_level(part.parts[0]) if covered else None


def widest_divisions(state: ClusterState, level: Level) -> list[Codes]:
    """Return the divisions of the nodes into the widest domains that still satisfy the level."""
    ladder = state.topology.ladder(level)
    return [ladder.rungs[rung] for rung in ladder.widest]


def anchor_rows(state: ClusterState, part: Part) -> list[int]:
    """Return the nodes on which pods of the part run already."""
    return [state.nodes.rows[name] for name in part.anchors if state.nodes.get(name)]


def shared_code(codes: Codes, rows: Sequence[int]) -> int:
    """Return the code of the domain that has all these nodes, or 0 if none does."""
    found = codes[list(rows)]
    return int(found[0]) if (found == found[0]).all() else 0


def loose_sets(part: Part) -> list[int]:
    """Return the part's pod sets that are in none of its inner parts."""
    inner = {index for each in part.parts for index in each.sets}
    return [index for index in part.sets if index not in inner]
