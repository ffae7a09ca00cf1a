"""ACK's ResourcePolicy and bursting: which of a policy's units a pod may use now, preferring the first with room."""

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


class _UnitWait(NamedTuple):
    """Why the pod may not move on beyond a unit yet."""

    position: int
    event: str
    until: str
    ends: float | None = None


class _OpenUnits:
    """Which units of its policy a pod set may use now."""

    def __init__(self, state: ClusterState, pod_set: PodSet, ask: Tiered) -> None:
        self._state, self._pod_set, self._ask = state, pod_set, ask
        self.masks = [state.nodes.traits.selected((pool.nodes,)) for pool in ask.policy.pools]
        self._uses = uses = state.resource_policies.use(ask.policy, ask.group)
        self.below_cap = [
            i for i, use in enumerate(uses) if use.takes(pod_set.shape.requests) or self._fits_if_recounted(i)
        ]
        waits = (self._wait(index, pool, uses[index].leaving) for index, pool in enumerate(ask.policy.pools[:-1]))
        # Admitted pods did their waiting as a workload.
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

    def _fits_if_recounted(self, index: int) -> bool:
        """Return whether an admitted pod fits the unit once node assignments are counted afresh.

        Those name no unit, so one that two units could count may seem to fill the wrong one."""
        if not self._pod_set.admitted_as:
            return False
        after = self._state.resource_policies.use(
            self._ask.policy, self._ask.group, (index, self._pod_set.shape.requests)
        )
        return all(
            new.amounts.get(name, 0) <= max(cap, old.amounts.get(name, 0) if position != index else 0)
            for position, (old, new) in enumerate(zip(self._uses, after, strict=True))
            for name, cap in new.caps
        )

    def _wait(self, index: int, pool: PolicyUnit, leaving: int) -> _UnitWait | None:
        policy = self._ask.policy
        if policy.patience is Patience.WHILE_PODS_LEAVE:
            return _UnitWait(index, DRAINED, "has no terminating pod") if leaving else None
        if policy.patience is Patience.NONE or index not in self.below_cap:
            return None
        if policy.patience is Patience.UNTIL_FULL:
            return _UnitWait(index, FILLED, "is at its cap") if pool.caps else None
        ends = self._pod_set.sample.created + policy.timeout
        if self._state.now < ends and (pool.caps or pool.awaits_nodes or policy.patience is Patience.UNTIL_TIMEOUT):
            return _UnitWait(index, FILLED, "is at its cap or has been waited for until the timeout", ends)
        return None


def concerns(state: ClusterState, pod_set: PodSet) -> bool:
    """Return whether a policy applies. Bursting with `eci` counts nothing, and seldom rules out a node."""
    ask = pod_set.shape.ask(Tiered)
    return ask is not None and (ask.policy is not BURSTS["eci"] or _not_waived(state, pod_set) is not None)


def _not_waived(state: ClusterState, pod_set: PodSet) -> Mask | None:
    """Return the nodes that have the taint of virtual nodes without being virtual, if the waiver would open any."""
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
    units, title = _OpenUnits(state, pod_set, ask), ask.policy.title
    every = list(range(len(units.masks)))
    outside = f"the node is in no unit of {title}" if ask.policy.key else f"the node is ruled out by {title}"
    yield Filter(units.nodes_of(every), Cause(Reason.RESOURCE_POLICY, outside), ())
    full = [index for index in every if index not in units.below_cap]
    below_cap = units.nodes_of(units.below_cap)
    for index in full:
        text = f"units[{index}] of {title} is at its cap{'' if units.below_cap else ', and no other has room'}"
        cause = Cause(Reason.RESOURCE_POLICY, text, on_any_node=not units.below_cap)
        yield Filter(below_cap | ~units.masks[index], cause, (units.signal(index, FREED),))
    capped = [index for index in every if ask.policy.pools[index].caps]
    if capped and len(pod_set.pods) > 1 and not pod_set.admitted_as:
        cause = Cause(Reason.RESOURCE_POLICY, f"the units of {title} have too little room within their caps")
        hints = tuple(units.signal(index, FREED) for index in capped)
        yield Filter(state.nodes.traits.present, cause, hints, most=units.most)
    if wait := units.wait:
        text = f"{title} allows no later unit until units[{wait.position}] {wait.until}"
        yield Filter(
            units.nodes_of(units.open) | ~below_cap,
            Cause(Reason.RESOURCE_POLICY, text),
            (units.signal(wait.position, wait.event), *(units.signal(index, FREED) for index in full)),
            ends=wait.ends,
            opens=wait.event == FILLED and bool(ask.policy.pools[wait.position].caps),
        )


def allocate(state: ClusterState, pod_set: PodSet, row: int) -> Allocations:
    ask = pod_set.shape.ask(Tiered)
    if not (ask and ask.policy.key):
        return ()
    units = _OpenUnits(state, pod_set, ask)
    index = next(index for index in units.open if units.masks[index][row])
    place = UnitPlacement(ask.policy.key, ask.group, ask.policy.pools[index].mark, index, pod_set.shape.requests)
    return (Allocation(PLACE, tuple(place)),)


def preference(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    """Give each unit twice the points of the next, so that the first with room always leads by half the weight."""
    ask = pod_set.shape.ask(Tiered)
    if ask and len(ask.policy.pools) > 1:
        units, points = _OpenUnits(state, pod_set, ask), np.zeros(state.nodes.size, np.int64)
        for rank, index in enumerate(reversed(units.open)):
            points[units.masks[index]] = 1 << rank
        yield points
