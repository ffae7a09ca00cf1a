"""Turns a failed attempt into a rejection: what stands in the way, and what would remove it."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cache.model.decision import QUOTA_REASONS, Cause, Reason, Rejection
from cache.model.hints import NODES_CHANGED, At, FreeInTotal, Mask, QueueingHint, Room, Signal, Topic, Usable
from cache.model.job import Job
from cache.model.resources import PODS, Resources, is_accelerator
from cache.model.selectors import CORDON, Taint
from cache.model.shape import NodeRule
from cache.state.cluster import ClusterState
from cache.state.nodes.traits import Traits, untolerated
from controlplane.planning import quotas
from controlplane.planning.bounds import Bound
from controlplane.planning.trial import Trial

_NO_NODE = "No node can take this pod"
_NO_ROOM = "The nodes cannot take enough pods of its gang at once"
_SCATTERED = Cause(Reason.NO_ARRANGEMENT, "each kind of member has room, but no way to place them together was found")


class _Diagnosis(NamedTuple):
    causes: list[Cause]
    others: list[Cause]
    hints: list[QueueingHint]


def too_little_free(state: ClusterState, job: Job) -> Rejection | None:
    for name, amount in job.min_free:
        if state.nodes.free_in_total(name) < amount:
            cause = Cause(Reason.RESOURCES, f"Insufficient {name} in the whole cluster for its group's minResources")
            return Rejection(_NO_ROOM, (cause,), hints=(FreeInTotal(name, amount),))
    return None


def out_of_bounds(state: ClusterState, job: Job, bounds: list[Bound]) -> Rejection | None:
    """Return a rejection if some minimum could not be met even with each set having the cluster to itself."""
    for pods, sets in job.minimums or [(1, tuple(range(len(bounds))))]:
        missing = pods - sum(bounds[index].most for index in sets)
        short = [bounds[index] for index in sets if bounds[index].most < len(job.sets[index].pods)]
        if missing > 0:
            gain = math.ceil(missing / len(short))  # at least one of them must gain this many
            diagnoses = [_diagnose(state, bound, bound.most + gain) for bound in short]
            causes = _distinct(cause for each in diagnoses for cause in each.causes)
            others = _distinct(cause for each in diagnoses for cause in each.others if cause not in causes)
            hints = tuple(dict.fromkeys(hint for each in diagnoses for hint in each.hints))
            by_quota = all(cause.reason in QUOTA_REASONS for cause in causes)
            lead = quotas.LEAD if by_quota else _NO_ROOM if job.minimums else _NO_NODE
            return Rejection(lead, causes, others, missing, hints)
    return None


def no_arrangement(trial: Trial, bounds: list[Bound], missing: int) -> Rejection:
    """Return the rejection for a gang whose sets each have room, but could not be placed together."""
    obstacles = trial.obstacles
    hints: list[QueueingHint] = [NODES_CHANGED, *{signal for signals in obstacles.values() for signal in signals}]
    hints += [
        Signal(Topic.QUOTA_FREED, trial.state.queues.accounts[each].root.queue.id) for each in trial.quota_ran_out
    ]
    for bound in bounds:
        hints.append(Room(bound.pod_set.shape.rule, bound.pod_set.shape.requests, 1, bound.room))
        hints += [signal for found in bound.filters for signal in found.hints]
        hints += map(At, bound.timers)
    causes = _distinct(obstacles) or (_SCATTERED,)
    return Rejection(_NO_ROOM, causes, (), missing, tuple(dict.fromkeys(hints)))


def _diagnose(state: ClusterState, bound: Bound, wanted: int) -> _Diagnosis:
    """Return why the set cannot place `wanted` pods.

    Quota, node rules, constraints and resources are tested in that order, and the first that falls short is blamed."""
    shape = bound.pod_set.shape
    if bound.pod_set.queue and bound.affordable < wanted:
        demand = tuple(
            (flavor_resource, amount * wanted)
            for flavor_resource, amount in state.demands.of(shape, bound.pod_set.limits)
        )
        if short := quotas.shortage(state.queues.accounts[bound.pod_set.queue], demand):
            return _Diagnosis(list(short.causes), [], list(short.hints))
    if ends := bound.dead_ends:
        timers = (At(each.ends) for each in ends if each.ends)
        signals = (hint for each in ends for hint in each.hints)
        return _Diagnosis([each.cause for each in ends], [], [*signals, *timers])
    if not state.nodes.traits.present.any():
        return _Diagnosis([Cause(Reason.NO_NODES, "the cluster has no nodes")], [], [NODES_CHANGED])
    by_rule = list(_ruled_out(state.nodes.traits, state.nodes.traits.version, shape.rule))
    if not bound.usable.any():
        closest = [cause for cause in by_rule if cause.reason is not Reason.NODE_SELECTOR] or by_rule
        return _Diagnosis(closest, by_rule, [Usable(shape.rule)])
    by_filter = [found.cause for found in bound.filters]
    hints: list[QueueingHint] = [signal for found in bound.filters for signal in found.hints]
    hints += [At(found.ends) for found in bound.filters if found.ends]
    hints += bound.exclusive.hints if bound.exclusive else ()
    if bound.filters:
        hints.append(NODES_CHANGED)
    if not bound.allowed.any():
        decisive = [found.cause for found in bound.filters if not (bound.usable & found.allowed).any()]
        return _Diagnosis(decisive or by_filter, by_filter + by_rule, hints)
    hints.append(Room(shape.rule, shape.requests, wanted, bound.room, bound.allowed if bound.filters else None))
    if bound.exclusive and bound.room >= wanted:
        return _Diagnosis([bound.exclusive.cause], by_filter + by_rule, [*hints, NODES_CHANGED])
    everywhere, somewhere = _scarce(state, bound, wanted)
    causes = everywhere or somewhere
    booked = [each for each in by_rule if each.reason is Reason.BOOKED]
    if booked and _fits_if_unbooked(state, bound, wanted):
        causes = booked
    elif scattered := [
        name for name in fragmented(state, shape.requests, bound.allowed, wanted) if is_accelerator(name)
    ]:
        causes.append(Cause(Reason.RESOURCES, f"fragmentation: enough {scattered[0]} is free, but in too small pieces"))
    return _Diagnosis(causes, somewhere + by_filter + by_rule, hints)


def fragmented(state: ClusterState, requests: Resources, among: Mask, pods: int) -> list[str]:
    """Return the resources that are free in total for so many pods, but in pieces too small to take them."""
    nodes = state.nodes
    short = [each for each in requests if nodes.slots((each,), among).sum() < pods]
    in_total = all(
        name in nodes.free and nodes.free[name].sum(where=among, dtype=float) >= n * pods for name, n in short
    )
    could_fit = in_total and nodes.slots(requests, among, nodes.offered).sum() >= pods
    return [name for name, _ in short] if could_fit else []


def _fits_if_unbooked(state: ClusterState, bound: Bound, wanted: int) -> bool:
    shape = bound.pod_set.shape
    usable = state.nodes.traits.usable(shape.rule._replace(bookings=()))
    return bool(state.nodes.slots(shape.requests, usable).sum() >= wanted)


def _scarce(state: ClusterState, bound: Bound, wanted: int) -> tuple[list[Cause], list[Cause]]:
    """Return the resources that would be short on their own, and those that are the limit on some node."""
    everywhere, somewhere = [], []
    for name, amount in bound.pod_set.shape.requests:
        cause = Cause(Reason.RESOURCES, "Too many pods" if name == PODS else f"Insufficient {name}")
        slots = state.nodes.slots(((name, amount),), bound.allowed)
        if slots.sum() < wanted:
            everywhere.append(cause)
        if (bound.allowed & (slots == bound.slots)).any():
            somewhere.append(cause)
    return everywhere, somewhere


@lru_cache(maxsize=256)
def _ruled_out(traits: Traits, _version: int, rule: NodeRule) -> tuple[Cause, ...]:
    selected = traits.selected(rule.selector)
    taints = {taint for each in traits.taints.values_on(selected) for taint in untolerated(each, rule.tolerations)}
    causes = [Cause(Reason.TAINT, _taint_text(taint)) for taint in sorted(taints)]
    if (selected & ~traits.having(rule.features)).any():
        causes.append(Cause(Reason.NODE_FEATURES, f"the node does not declare {', '.join(rule.features)}"))
    booked = (name for name in rule.bookings if (selected & traits.booked_by(name)).any())
    causes[:0] = (
        Cause(Reason.BOOKED, f"Booking {name} has the node before this job is sure to end") for name in booked
    )
    if (traits.present & ~selected).any():
        causes.append(Cause(Reason.NODE_SELECTOR, "no match for the pod's node affinity/selector"))
    return tuple(causes)


def _taint_text(taint: Taint) -> str:
    if taint == CORDON:
        return "the node is cordoned (unschedulable)"
    # The value is left out: an autoscaler puts a timestamp in it.
    return f"untolerated taint {taint.key}:{taint.effect}"


def _distinct(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    return tuple(dict.fromkeys(causes))
