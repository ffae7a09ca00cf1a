"""Selects the running work to consider as victims, and orders it to free whole nodes rather than bits of many."""

import heapq
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from operator import itemgetter

import numpy as np

from cache.model.queue import QueueId
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Columns
from cache.state.quota.queues import Charge
from controlplane.planning import constraints
from controlplane.planning.bounds import dominant_share
from controlplane.planning.constraints.filter import per_node
from controlplane.planning.options import Option
from controlplane.planning.preemption.victim_groups import VictimGroup
from controlplane.planning.topology.promising_domains import USELESS, rank_by_domain

_NARROW_BREADTHS = (32, 256)
_PREEMPTORS_FOR_A_HURRY, _HURRIED_BREADTH = 3, 8
"""While so many jobs preempt at once, a search begins with this still narrower breadth."""
_QUEUES_IN_FULL = 4


def breadths(state: ClusterState, option: Option) -> list[int]:
    """Return how many nodes, and members of each queue, each round of a search considers: few, then many."""
    pods = sum(need.pods for need in option.job.minimums)
    widest = () if state.search_budget.solution else (state.search_budget.limits.breadth,)
    hurried = (
        (_HURRIED_BREADTH,)
        if len(state.reservations.by_job) - len(state.reservations.backfill) >= _PREEMPTORS_FOR_A_HURRY
        else ()
    )
    return [max(breadth, 2 * pods) for breadth in (*hurried, *_NARROW_BREADTHS, *widest)]


def useful_rows(state: ClusterState, option: Option, below: float, *, queued: bool) -> list[int]:
    """Return the nodes that could take one of the job's pods after evictions, those with reservations last.

    Pods `below` this priority count as gone, and with `queued` so does all queued work."""
    if option.on_nodes is None:
        return []
    nodes, shapes = state.nodes, [pod_set.shape for pod_set in option.on_nodes.sets]
    free: Columns = state.residents.free_without(list({n for s in shapes for n, _ in s.requests}), below, queued=queued)
    useful = np.logical_or.reduce([nodes.slots(s.requests, nodes.traits.usable(s.rule), free) > 0 for s in shapes])
    reserved = nodes.mask_of(state.reservations.on_node)
    if option.on_nodes.layout:
        ranks = rank_by_domain(state, option.on_nodes, free)
        order = np.lexsort([reserved, ranks])
        return [int(row) for row in order[(useful & (ranks != USELESS))[order]]]
    # Where only resources stand in the way, and the newest work runs, the least is likely to be lost.
    filtered = np.zeros(nodes.size, np.bool_)
    for found in (each for pod_set in option.on_nodes.sets for each in constraints.filters(state, pod_set)):
        filtered |= ~found.allowed
    arrivals = per_node(state, state.residents.arrivals)
    order = np.lexsort([-arrivals, filtered, reserved])
    return list(order[useful[order]].tolist())


def domain_ranks(state: ClusterState, option: Option, groups: Iterable[VictimGroup]) -> dict[VictimGroup, int]:
    """Rank the groups for a job with a layout, so that those in the domain that lacks least come first."""
    if not (option.on_nodes and option.on_nodes.layout):
        return {}
    ranks = rank_by_domain(state, option.on_nodes, state.nodes.offered)
    return {group: int(ranks[list(group.rows(state))].min(initial=USELESS)) for group in groups}


def residents(state: ClusterState, rows: Iterable[int]) -> list[str]:
    """Return the pods on these nodes, the newest first on each."""
    return [uid for row in rows for uid in reversed(state.residents.on_row.get(row, {}))]


def lowest_members(state: ClusterState, queues: Sequence[QueueId], breadth: int, gone: Container[str]) -> list[str]:
    """Return each queue's running work, lowest priority first and then newest first.

    Other jobs' victims are left out, or with many preemptors they would crowd out the work that is best to evict."""
    found, victims = list[str](), state.reservations.by_victim
    for members, most in _members_by_queue(state, queues, breadth):
        present = [
            (uid, charge.priority) for uid, charge in reversed(members.items()) if not (uid in gone or uid in victims)
        ]
        found += (uid for uid, _ in heapq.nsmallest(most, present, key=itemgetter(1)))
    return found


def oldest_members(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> list[str]:
    return [uid for members, most in _members_by_queue(state, queues, breadth) for uid in islice(members, most)]


def misses_members(state: ClusterState, queues: Sequence[QueueId], breadth: int) -> bool:
    """Return whether a search of this breadth leaves out some of the work in these queues."""
    chosen = _members_by_queue(state, queues, breadth)
    return len(chosen) < len(queues) or any(len(members) > most for members, most in chosen)


def _members_by_queue(
    state: ClusterState, queues: Sequence[QueueId], breadth: int
) -> list[tuple[dict[str, Charge], int]]:
    """Return each queue's members and how many to consider. A large tree gets fewer queues, and fewer of each."""
    chosen = queues[: breadth // 2]
    most = min(breadth, _QUEUES_IN_FULL * breadth // max(1, len(chosen)))
    return [(state.queues.members.get(queue, {}), most) for queue in chosen]


def node_by_node(
    state: ClusterState, option: Option, gone: Sequence[VictimGroup], groups: Sequence[VictimGroup]
) -> list[list[VictimGroup]]:
    """Bundle the groups in their order, so that each bundle frees room on one node for one more of the largest pods.

    Groups that complete no bundle are left out."""
    if option.on_nodes is None:
        return []
    nodes = state.nodes
    shape = max(option.on_nodes.sets, key=lambda each: dominant_share(state, each.shape)).shape
    usable = nodes.traits.usable(shape.rule)
    spare: dict[int, dict[str, int]] = {}
    waiting: dict[int, list[VictimGroup]] = {}
    counted: set[str] = set()
    bundles, bundled = list[list[VictimGroup]](), set(gone)

    def slots(row: int) -> int:
        return max(0, min(spare[row][name] // amount for name, amount in shape.requests))

    for group in (*gone, *groups):
        footprints = [each for uid in group.parts if uid not in counted for each in state.footprints_of(uid)]
        counted.update(group.parts)
        for (row, requests, *_), pods in footprints:
            if usable[row]:
                if row not in spare:
                    spare[row] = {name: nodes.spare(row, name) for name, _ in shape.requests}
                before = slots(row)
                for name, amount in requests:
                    if name in spare[row]:
                        spare[row][name] += amount * pods
                waiting.setdefault(row, []).append(group)
                if slots(row) > before and (bundle := [each for each in waiting.pop(row) if each not in bundled]):
                    bundles.append(list(dict.fromkeys(bundle)))
                    bundled.update(bundle)
    return bundles
