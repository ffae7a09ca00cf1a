"""Resource policies and bursting: which units a pod may use now, and that it takes the first with room."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cache.model.allocation import Allocation, Allocations
from cache.model.decision import Cause, Reason
from cache.model.hints import Mask, Signal, Topic
from cache.model.job import PodSet
from cache.model.resource_policy import (
    BURSTS,
    DRAINED,
    FILLED,
    FREED,
    PLACE,
    VIRTUAL,
    WAIVER,
    Patience,
    PolicyUnit,
    Tiered,
    Turn,
    UnitPlacement,
)
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from controlplane.planning.constraints.filter import Filter


class _Wait(NamedTuple):
    """Why the pod does not pass on beyond a unit."""

    position: int
    event: str
    until: str
    ends: float | None = None


class _Standing:
    def __init__(self, state: ClusterState, pod_set: PodSet, ask: Tiered) -> None:
        self._state, self._pod_set, self._ask = state, pod_set, ask
        self.masks = [state.nodes.traits.selected((pool.nodes,)) for pool in ask.policy.pools]
        self._uses = uses = state.units.use(ask.policy, ask.group)
        self.below_cap = [i for i, use in enumerate(uses) if use.takes(pod_set.shape.requests) or self._makes_way(i)]
        waits = (self._wait(index, pool, uses[index].leaving) for index, pool in enumerate(ask.policy.pools[:-1]))
        # Pods with seats did their waiting as a workload.
        self.wait = None if pod_set.admitted_as else next(filter(None, waits), None)
        self.open = [index for index in self.below_cap if self.wait is None or index <= self.wait.position]

    def nodes_of(self, indexes: list[int]) -> Mask:
        nodes = np.zeros(self._state.nodes.size, np.bool_)
        for index in indexes:
            nodes |= self.masks[index]
        return nodes

    def most(self, slots: Amounts) -> int:
        rooms = (int(slots[mask].sum()) for mask in self.masks)
        return sum(use.takes(self._pod_set.shape.requests, room) for use, room in zip(self._uses, rooms, strict=True))

    def signal(self, index: int, event: str) -> Signal:
        return Signal(Topic.RESOURCE_POLICY, Turn(self._ask.policy.key, self._ask.group, index, event))

    def _makes_way(self, index: int) -> bool:
        """Seats bear no mark, so one that two units could count may look like the last place of the wrong one."""
        if not self._pod_set.admitted_as:
            return False
        after = self._state.units.use(self._ask.policy, self._ask.group, (index, self._pod_set.shape.requests))
        return all(
            new.amounts.get(name, 0) <= max(cap, old.amounts.get(name, 0) if position != index else 0)
            for position, (old, new) in enumerate(zip(self._uses, after, strict=True))
            for name, cap in new.caps
        )

    def _wait(self, index: int, pool: PolicyUnit, leaving: int) -> _Wait | None:
        policy = self._ask.policy
        if policy.patience is Patience.WHILE_PODS_LEAVE:
            return _Wait(index, DRAINED, "has no terminating pod") if leaving else None
        if policy.patience is Patience.NONE or index not in self.below_cap:
            return None
        if policy.patience is Patience.UNTIL_FULL:
            return _Wait(index, FILLED, "is at its cap") if pool.caps else None
        ends = self._pod_set.sample.created + policy.timeout
        if self._state.now < ends and (pool.caps or pool.awaits_nodes or policy.patience is Patience.UNTIL_TIMEOUT):
            return _Wait(index, FILLED, "is at its cap or has been waited for until the timeout", ends)
        return None


def concerns(state: ClusterState, pod_set: PodSet) -> bool:
    """Bursting with `eci` counts nothing, and seldom rules out a node."""
    ask = pod_set.shape.ask(Tiered)
    return ask is not None and (ask.policy is not BURSTS["eci"] or _not_waived(state, pod_set) is not None)


def _not_waived(state: ClusterState, pod_set: PodSet) -> Mask | None:
    """The nodes that bear the taint of virtual ones without being virtual, if the waiver would open any."""
    traits, rule = state.nodes.traits, pod_set.shape.rule
    if WAIVER not in rule.tolerations:
        return None
    own = rule._replace(tolerations=tuple(each for each in rule.tolerations if each != WAIVER))
    opened = traits.usable(rule) & ~(traits.usable(own) | traits.selected(((VIRTUAL,),)))
    return opened if opened.any() else None


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    ask = pod_set.shape.ask(Tiered)
    assert ask
    if ask.problem:
        yield Filter(np.zeros(state.nodes.size, np.bool_), Cause(Reason.INVALID, ask.problem), ())
        return
    if (tainted := _not_waived(state, pod_set)) is not None:
        yield Filter(~tainted, Cause(Reason.TAINT, f"the node has the taint {WAIVER.key} and is not virtual"), ())
    standing, title = _Standing(state, pod_set, ask), ask.policy.title
    every = list(range(len(standing.masks)))
    outside = f"the node is in no unit of {title}" if ask.policy.key else f"the node is ruled out by {title}"
    yield Filter(standing.nodes_of(every), Cause(Reason.RESOURCE_POLICY, outside), ())
    full, below_cap = (
        [index for index in every if index not in standing.below_cap],
        standing.nodes_of(standing.below_cap),
    )
    for index in full:
        text = f"units[{index}] of {title} is at its cap{'' if standing.below_cap else ', and no other has room'}"
        cause = Cause(Reason.RESOURCE_POLICY, text, on_any_node=not standing.below_cap)
        yield Filter(below_cap | ~standing.masks[index], cause, (standing.signal(index, FREED),))
    capped = [index for index in every if ask.policy.pools[index].caps]
    if capped and len(pod_set.pods) > 1 and not pod_set.admitted_as:
        cause = Cause(Reason.RESOURCE_POLICY, f"the units of {title} have too little room within their caps")
        hints = tuple(standing.signal(index, FREED) for index in capped)
        yield Filter(state.nodes.traits.present, cause, hints, most=standing.most)
    if wait := standing.wait:
        text = f"{title} allows no later unit until units[{wait.position}] {wait.until}"
        yield Filter(
            standing.nodes_of(standing.open) | ~below_cap,
            Cause(Reason.RESOURCE_POLICY, text),
            (standing.signal(wait.position, wait.event), *(standing.signal(index, FREED) for index in full)),
            ends=wait.ends,
            opens=wait.event == FILLED and bool(ask.policy.pools[wait.position].caps),
        )


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    ask = pod_set.shape.ask(Tiered)
    if not (ask and ask.policy.key):
        return ()
    standing = _Standing(state, pod_set, ask)
    index = next(index for index in standing.open if standing.masks[index][row])
    place = UnitPlacement(ask.policy.key, ask.group, ask.policy.pools[index].mark, index, pod_set.shape.requests)
    return (Allocation(PLACE, tuple(place)),)


def preference(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    """Each unit is worth twice the next, so that the best with room leads by half the weight, whichever it is."""
    ask = pod_set.shape.ask(Tiered)
    if ask and len(ask.policy.pools) > 1:
        standing, points = _Standing(state, pod_set, ask), np.zeros(state.nodes.size, np.int64)
        for rank, index in enumerate(reversed(standing.open)):
            points[standing.masks[index]] = 1 << rank
        yield points
