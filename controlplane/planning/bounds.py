"""An upper bound on how many pods of a set can be placed, which both prunes the search and explains a rejection."""

from dataclasses import replace

import numpy as np

from cache.model.hints import Mask
from cache.model.job import Job, MinMembers, PodSet
from cache.model.shape import PodTerm, Shape
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import Codes
from controlplane.planning import constraints, quotas
from controlplane.planning.constraints.filter import Filter


class Bound:
    """At most how many pods of one set can be placed, wherever the job's other pods go.

    Filters that placing those pods could open are therefore left out."""

    def __init__(self, state: ClusterState, job: Job, pod_set: PodSet, within: Mask | None = None) -> None:
        self.pod_set = pod_set
        self.usable = state.nodes.traits.usable(pod_set.shape.rule)
        if within is not None:
            self.usable = self.usable & within
        self.allowed = self.usable
        self.filters: list[Filter] = []
        """The filters that rule out a usable node."""
        every = constraints.filters(state, pod_set)
        self.timers = [each.ends for each in every if each.ends]
        """The times at which a filter allows more nodes by itself, including the filters that are left out."""
        self._found = found = [each for each in every if not _can_open(job, pod_set, each)]
        self.dead_ends = [each for each in found if each.cause.on_any_node]
        for each in found:
            if (self.usable & ~each.allowed).any():
                self.filters.append(each)
                self.allowed = self.allowed & each.allowed
        self.slots = state.nodes.slots(pod_set.shape.requests, self.allowed)
        self.room = int(self.slots.sum())
        """How many pods the allowed nodes can take, by resources alone."""
        self.most = self.room
        self.exclusive: Filter | None = None
        """The filter by which the set's own pods keep it below `room`."""
        for each in found:
            if each.one_per is not None and (most := _one_per_domain(each.one_per, self.slots)) < self.most:
                self.most, self.exclusive = most, each
            if each.slots is not None and (most := int(np.minimum(each.slots, self.slots).sum())) < self.most:
                self.most, self.exclusive = most, each
            if each.most and (most := each.most(self.slots)) < self.most:
                self.most, self.exclusive = most, each
        self.affordable = quotas.pods_within(state, pod_set) if pod_set.queue else len(pod_set.pods)
        self.most = min(self.most, self.affordable, len(pod_set.pods))

    @property
    def exclusions(self) -> list[Filter]:
        """The filters by which the set's pods keep apart from each other."""
        return [each for each in self._found if each.term and each.one_per is not None]

    def takes(self) -> Amounts:
        """Return an upper bound on how many of the set's pods each node can take."""
        takes = self.slots
        for each in self._found:
            if each.one_per is not None:
                takes = np.where(each.one_per > 0, np.minimum(takes, 1), takes)
            if each.slots is not None:
                takes = np.minimum(takes, each.slots)
        return takes


def dominant_share(state: ClusterState, shape: Shape) -> float:
    """Return the largest fraction of any of the cluster's resources that one pod of this shape takes."""
    offered = state.nodes.offered_in_total
    return max(amount / offered.get(name, 1) for name, amount in shape.requests)


def with_minimums(job: Job) -> Job:
    """Return the job, with a minimum of any one pod if it has none."""
    return job if job.minimums else replace(job, minimums=(MinMembers(1, tuple(range(len(job.sets)))),))


def may_suffice(job: Job, bounds: list[Bound]) -> bool:
    return all(need.pods <= _most_together([bounds[index] for index in need.sets]) for need in job.minimums)


def _most_together(bounds: list[Bound]) -> int:
    """Return at most how many pods these sets can place. Those with one anti-affinity term compete for its domains."""
    most = total = sum(each.most for each in bounds)
    rivals: dict[PodTerm | None, tuple[Codes | None, list[Bound]]] = {}
    for bound in bounds if len(bounds) > 1 else ():
        for found in bound.exclusions:
            rivals.setdefault(found.term, (found.one_per, []))[1].append(bound)
    for codes, alike in rivals.values():
        if len(alike) > 1 and codes is not None:
            others = total - sum(each.most for each in alike)
            most = min(most, others + _one_per_domain(codes, np.sum([each.slots for each in alike], axis=0)))
    return most


def _one_per_domain(codes: Codes, slots: Amounts) -> int:
    """Return how many pods fit if each domain takes only one. Nodes in no domain are not limited."""
    by_domain = np.bincount(codes, slots, minlength=1)
    return int(by_domain[0]) + int(np.count_nonzero(by_domain[1:]))


def _can_open(job: Job, own: PodSet, found: Filter) -> bool:
    """Return whether placing the job's own pods could make the filter allow more nodes."""
    if job.minimums and found.opens:
        return True
    if not (job.minimums and (found.opened_by or found.rival_claims)):
        return False
    return any(
        found.opened_by in each.matches
        or (each is not own and any(ref.key in found.rival_claims for ref in each.shape.volumes))
        for each in job.sets
    )
