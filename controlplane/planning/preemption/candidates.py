"""Which running work is worth a look, and an order in which it frees whole places rather than scraps of many."""

import heapq
from collections.abc import Iterable, Sequence
from itertools import count, islice

import numpy as np

from cache.model.job import PodSet
from cache.model.queue import QueueId
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Columns
from cache.state.quota.queues import Charge
from controlplane.planning import constraints
from controlplane.planning.constraints.filter import per_node
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup
from controlplane.planning.topology.promising_domains import USELESS, promise

_NARROW_BREADTHS = (32, 256)
_QUEUES_IN_FULL = 4


def breadths(state: ClusterState, option: Option) -> list[int]:
    """How many nodes, and how many members of each queue, are looked at: a few first, and then many."""
    pods = sum(need.pods for need in option.job.minimums)
    widest = () if state.budget.solution else (state.budget.limits.breadth,)
    return [max(breadth, 2 * pods) for breadth in (*_NARROW_BREADTHS, *widest)]


def useful_rows(state: ClusterState, option: Option, below: float, *, queued: bool) -> list[int]:
    """Nodes that could take one of its pods without that work. Those that others have a hold on come last."""
    if option.on_nodes is None:
        return []
    nodes, shapes = state.nodes, [pod_set.shape for pod_set in option.on_nodes.sets]
    free: Columns = state.residents.free_without(list({n for s in shapes for n, _ in s.requests}), below, queued=queued)
    useful = np.logical_or.reduce([nodes.slots(s.requests, nodes.traits.usable(s.rule), free) > 0 for s in shapes])
    held = nodes.mask_of(state.reservations.on_node)
    if option.on_nodes.layout:
        ranks = promise(state, option.on_nodes, free)
        order = np.lexsort([held, ranks])
        return [int(row) for row in order[(useful & (ranks != USELESS))[order]]]
    # Where only resources stand in the way, and the newest work runs, the least is likely to be lost.
    filtered = np.zeros(nodes.size, np.bool_)
    for found in (each for pod_set in option.on_nodes.sets for each in constraints.filters(state, pod_set)):
        filtered |= ~found.allowed
    arrivals = per_node(state, state.residents.arrivals)
    order = np.lexsort([-arrivals, filtered, held])
    return list(order[useful[order]].tolist())


def domain_ranks(state: ClusterState, option: Option, units: Iterable[VictimGroup]) -> dict[VictimGroup, int]:
    """For a job with a layout: units in the domain that lacks least come first."""
    if not (option.on_nodes and option.on_nodes.layout):
        return {}
    ranks = promise(state, option.on_nodes, state.nodes.offered)
    rows = {unit: [each.row for uid in unit.parts for each, _ in state.footprints_of(uid)] for unit in units}
    return {unit: int(ranks[own].min(initial=USELESS)) for unit, own in rows.items()}


def residents(state: ClusterState, rows: Iterable[int]) -> list[str]:
    """On each node the newest first."""
    return [uid for row in rows for uid in reversed(state.residents.on_row.get(row, {}))]


def lowest_members(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> list[str]:
    """Of each queue the lowest priority first, and then the newest."""
    found: list[str] = []
    for members, most in _shared_out(state, queues, breadth):
        priorities = (charge.priority for charge in reversed(members.values()))
        found += (uid for _, _, uid in heapq.nsmallest(most, zip(priorities, count(), reversed(members))))
    return found


def oldest_members(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> list[str]:
    return [uid for members, most in _shared_out(state, queues, breadth) for uid in islice(members, most)]


def misses_members(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> bool:
    """Whether a search of this breadth leaves out some of the work in these queues."""
    shares = _shared_out(state, queues, breadth)
    return len(shares) < len(queues) or any(len(members) > most for members, most in shares)


def _shared_out(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> list[tuple[dict[str, Charge], int]]:
    """With how many to look at. In a large tree only the first queues are, and fewer of each."""
    chosen = queues[: breadth // 2]
    most = min(breadth, _QUEUES_IN_FULL * breadth // max(1, len(chosen)))
    return [(state.queues.members.get(queue, {}), most) for queue in chosen]


def node_by_node(
    state: ClusterState, option: Option, gone: Sequence[VictimGroup], units: Sequence[VictimGroup]
) -> list[VictimGroup]:
    """Each unit is put off until, with those before it on its node, it makes room for one more of the largest pods."""
    if option.on_nodes is None:
        return list(units)
    nodes, shape = state.nodes, max(option.on_nodes.sets, key=lambda each: _size(state, each)).shape
    usable = nodes.traits.usable(shape.rule)
    spare: dict[int, dict[str, int]] = {}
    waiting: dict[int, list[VictimGroup]] = {}
    counted: set[str] = set()
    ordered: dict[VictimGroup, None] = {}

    def slots(row: int) -> int:
        return max(0, min(spare[row][name] // amount for name, amount in shape.requests))

    for unit in (*gone, *units):
        footprints = [each for uid in unit.parts if uid not in counted for each in state.footprints_of(uid)]
        counted.update(unit.parts)
        for (row, requests, *_), pods in footprints:
            if usable[row]:
                if row not in spare:
                    spare[row] = {name: nodes.spare(row, name) for name, _ in shape.requests}
                before = slots(row)
                for name, amount in requests:
                    if name in spare[row]:
                        spare[row][name] += amount * pods
                waiting.setdefault(row, []).append(unit)
                if slots(row) > before:
                    ordered |= dict.fromkeys(waiting.pop(row))
    ordered |= dict.fromkeys(units)
    skipped = set(gone)
    return [unit for unit in ordered if unit not in skipped]


def _size(state: ClusterState, pod_set: PodSet) -> float:
    offered = state.nodes.offered_in_total
    return max(amount / offered.get(name, 1) for name, amount in pod_set.shape.requests)
