"""What the domains can take of a job's parts. All of it is an upper bound, exact for pods that are alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import Mask
from cache.model.job import Job, MinMembers
from cache.model.resources import Resources
from cache.model.shape import NodeRule
from cache.model.topology import Part
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.nodes.topology import Ladder
from cache.state.nodes.traits import Codes
from controlplane.planning.bounds import Bound
from controlplane.planning.topology.apart import Distance

Slots = dict[int, Amounts]
"""By kind, how many pods each node can take."""
ROUNDING = 1 + 1e-9


class PartKind(NamedTuple):
    """Pods that want the same room on the same nodes."""

    rule: NodeRule
    requests: Resources
    allowed: Mask
    takes: Amounts
    share: float
    """Of the cluster, for one pod."""
    limited: bool = False
    """Whether more than resources decides what a node takes."""


class DomainCapacity:
    def __init__(self, state: ClusterState, job: Job, bounds: Sequence[Bound]) -> None:
        """The job has needs and no slices, and there is a bound for each of its sets."""
        self.state, self.job, self.bounds = state, job, bounds
        self.root = Part(tuple(range(len(job.sets))), parts=job.layout)
        self.sizes = [len(pod_set.pods) for pod_set in job.sets]
        alike: dict[tuple[NodeRule, Resources], dict[Bound, None]] = {}
        for bound in bounds:
            alike.setdefault((bound.pod_set.shape.rule, bound.pod_set.shape.requests), {})[bound] = None
        self.kinds = [self._kind(list(each)) for each in alike.values()]
        numbers = {bound: number for number, each in enumerate(alike.values()) for bound in each}
        self.kind_of = [numbers[bound] for bound in bounds]
        self.distances = {part.sets: Distance(state, job.key, part.shunned) for part in job.layout if part.shunned}
        self._needs = [(need, frozenset(need.sets)) for need in job.minimums]

    def permitted(self, part: Part, allowed: Mask) -> Mask:
        return allowed & self.distances[part.sets].allowed if part.shunned else allowed

    def ladder(self, part: Part) -> Ladder:
        return self.state.topology.ladder(part.near.level) if part.near else Ladder()

    def pods(self, sets: Iterable[int]) -> Counter[int]:
        """By kind."""
        counts = Counter[int]()
        for index in sets:
            counts[self.kind_of[index]] += self.sizes[index]
        return counts

    def is_complete(self, part: Part) -> bool:
        return sum(self.sizes[index] for index in part.sets) >= part.need

    def is_needed(self, part: Part) -> bool:
        return bool(part.pools or self._within(part))

    def least(self, part: Part) -> list[MinMembers]:
        """What it needs to start at all, roles first."""
        needs = [*self._within(part), MinMembers(max(1, part.need), part.sets)]
        for least, members in part.pools:
            pods = sum(sorted(part.parts[each].need for each in members)[:least])
            needs.append(MinMembers(pods, tuple(index for each in members for index in part.parts[each].sets)))
        return sorted(needs, key=lambda need: len(need.sets))

    def everything(self, part: Part) -> list[MinMembers]:
        left_out = set(self._incomplete(part))
        sets = tuple(index for index in part.sets if index not in left_out)
        return [MinMembers(sum(self.sizes[index] for index in sets), sets)]

    def musts(self, needs: Iterable[MinMembers]) -> Counter[int]:
        """How many pods of each kind it takes, even if all of the other kinds are placed."""
        musts = Counter[int]()
        for pods, sets in needs:
            counts = self.pods(sets)
            spare = counts.total() - pods
            musts |= Counter({kind: count - spare for kind, count in counts.items()})
        return musts

    def anchors(self, part: Part) -> list[int]:
        nodes = self.state.nodes
        return [nodes.rows[name] for name in part.anchors if nodes.get(name)]

    def fitting(self, part: Part, needs: Sequence[MinMembers], codes: Codes, slots: Slots) -> Mask:
        """For each code, whether that domain holds the part's anchors and may have room for its needs."""
        rooms = {kind: self._usable_room(part, codes, each) for kind, each in slots.items()}
        fits = np.ones(codes.max(initial=0) + 1, np.bool_)
        for pods, sets in needs:
            fits &= sum(np.minimum(rooms[kind], count) for kind, count in self.pods(sets).items()) >= pods
        if len(slots) > 1:
            fits &= self._have_resources(self.musts(needs), codes, slots)
        if anchors := self.anchors(part):
            fits &= np.arange(len(fits)) == shared_code(codes, anchors)
        fits[0] = False
        return fits

    def _usable_room(self, part: Part, codes: Codes, slots: Amounts) -> NDArray[np.float64]:
        """Where the pods come in equal lots that each need one domain, what is left over in a domain is no room."""
        lot = part.parts[0] if part.parts else None
        if not (lot and lot.near and lot.near.hard and self._in_equal_lots(part, lot)):
            return room_by_domain(codes, slots)
        ladder = self.ladder(lot)
        if len(ladder.widest) != 1:
            return room_by_domain(codes, slots)
        inner = self.state.topology.crossing(codes, ladder.rungs[ladder.widest[0]])
        lots = room_by_domain(inner, slots) // lot.need
        outer = np.zeros(len(lots), np.intp)
        outer[inner] = codes
        return room_by_domain(outer[1:], lots[1:] * lot.need, codes.max() + 1)

    def _in_equal_lots(self, part: Part, lot: Part) -> bool:
        if len({self.kind_of[index] for index in part.sets}) > 1:
            return False
        alike = all(
            each.near == lot.near and lot.need == each.need == sum(self.sizes[index] for index in each.sets)
            for each in part.parts
        )
        return alike and sum(len(each.sets) for each in part.parts) == len(part.sets)

    def _have_resources(self, musts: Counter[int], codes: Codes, slots: Slots) -> Mask:
        demand = Counter[str]()
        for kind, pods in musts.items():
            demand.update({name: amount * pods for name, amount in self.kinds[kind].requests})
        useful, free = np.any(list(slots.values()), axis=0), self.state.nodes.free
        enough = np.ones(codes.max(initial=0) + 1, np.bool_)
        for name, amount in demand.items():
            enough &= room_by_domain(codes, useful * free.get(name, 0)) * ROUNDING >= float(amount)
        return enough

    def _within(self, part: Part) -> list[MinMembers]:
        return [need for need, sets in self._needs if len(sets) <= len(part.sets) and sets.issubset(part.sets)]

    def _incomplete(self, part: Part) -> Iterable[int]:
        if not self.is_complete(part):
            return part.sets
        return (index for each in part.parts for index in self._incomplete(each))

    def _kind(self, bounds: list[Bound]) -> PartKind:
        shape, offered = bounds[0].pod_set.shape, self.state.nodes.offered_in_total
        share = max(amount / offered.get(name, 1) for name, amount in shape.requests)
        allowed = np.logical_or.reduce([bound.allowed for bound in bounds])
        if len({(bound.pod_set.shape, bound.pod_set.matches) for bound in bounds}) == 1:
            takes = bounds[0].takes()
            return PartKind(shape.rule, shape.requests, allowed, takes, share, takes is not bounds[0].slots)
        return PartKind(shape.rule, shape.requests, allowed, self.state.nodes.slots(shape.requests, allowed), share)


def room_by_domain(codes: Codes, amounts: Amounts | NDArray[np.float64], domains: int = 1) -> NDArray[np.float64]:
    return np.bincount(codes, amounts, minlength=domains).astype(np.float64, copy=False)


def shared_code(codes: Codes, rows: Sequence[int]) -> int:
    """0 unless they are all in one domain."""
    found = codes[list(rows)]
    return int(found[0]) if (found == found[0]).all() else 0


def loose_sets(part: Part) -> list[int]:
    """Those that are in none of its parts."""
    inner = {index for each in part.parts for index in each.sets}
    return [index for index in part.sets if index not in inner]
