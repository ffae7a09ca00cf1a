"""Where evicting or waiting could give a job with a layout its place."""

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import NODES_CHANGED, QueueingHint, Signal, Topic
from cache.model.job import Job
from cache.model.topology import Part, Slice
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts, Columns
from controlplane.planning.topology.apart import Distance
from controlplane.planning.topology.domain_capacity import room_by_domain, shared_code

USELESS = np.iinfo(np.int64).max


def promise(state: ClusterState, job: Job, free: Columns) -> Amounts:
    """For each node its domain's rank, the one that lacks least first, or USELESS if even `free` is too little."""
    laid_out = sum(len(part.sets) for part in job.layout) == len(job.sets)
    ranks = np.full(state.nodes.size, USELESS if laid_out else USELESS - 1)
    for part in job.layout:
        own = _ranks(state, job, part, free)
        if part.shunned:
            own[~Distance(state, job.key, part.shunned).allowed] = USELESS
        ranks = np.minimum(ranks, own)
    return ranks


def too_narrow(state: ClusterState, job: Job, free: Columns) -> list[QueueingHint]:
    """What would have to change if no domain could take the job even with `free`. Empty if one could."""
    needed = (part for part in job.layout if _needs(job, part))
    if any((_ranks(state, job, part, free) == USELESS).all() for part in needed):
        return [NODES_CHANGED, Signal(Topic.CAPACITY), Signal(Topic.NETWORK)]
    return []


def _ranks(state: ClusterState, job: Job, part: Part, free: Columns) -> Amounts:
    if part.near and part.near.hard:
        level, needs, held = part.near.level, _needs(job, part) or [(1, part.sets)], part.anchors
    elif lot := _smallest_lot(part):
        level, needs, held = lot.level, [(lot.size, part.sets)], frozenset()
    else:
        return np.zeros(state.nodes.size, np.int64)
    nodes, ladder = state.nodes, state.topology.ladder(level)
    anchors = [nodes.rows[name] for name in held if nodes.get(name)]
    shapes = {job.sets[index].shape for index in part.sets}
    now = {each: nodes.slots(each.requests, nodes.traits.usable(each.rule)) for each in shapes}
    then = {each: nodes.slots(each.requests, nodes.traits.usable(each.rule), free) for each in shapes}
    ranks = np.full(nodes.size, USELESS)
    for codes in (ladder.rungs[rung] for rung in ladder.widest):
        possible = np.arange(codes.max(initial=0) + 1) > 0
        if anchors:
            possible &= np.arange(len(possible)) == shared_code(codes, anchors)
        lacking = np.zeros(len(possible))
        for pods, sets in needs:
            sizes = dict.fromkeys(shapes, 0)
            for index in sets:
                sizes[job.sets[index].shape] += len(job.sets[index].pods)
            possible &= sum(np.minimum(room_by_domain(codes, then[each]), n) for each, n in sizes.items()) >= pods
            lacking += pods - sum(np.minimum(room_by_domain(codes, now[each]), n) for each, n in sizes.items())
        ranks = np.minimum(ranks, np.where(possible, _places_in_order(lacking), USELESS)[codes])
    return ranks


def _smallest_lot(part: Part) -> Slice | None:
    """If all its pods come in lots that each need a domain of one level."""
    if part.slices:
        return part.slices[0]
    near = part.parts[0].near if part.parts else None
    alike = all(each.near == near for each in part.parts)
    if near and near.hard and alike and sum(len(each.sets) for each in part.parts) == len(part.sets):
        return Slice(near.level, max(1, min(each.need for each in part.parts)))
    return None


def _needs(job: Job, part: Part) -> list[tuple[int, tuple[int, ...]]]:
    return [need for need in job.minimums if set(need.sets).issubset(part.sets)]


def _places_in_order(values: NDArray[np.float64]) -> NDArray[np.intp]:
    return np.argsort(np.argsort(values, kind="stable"))
