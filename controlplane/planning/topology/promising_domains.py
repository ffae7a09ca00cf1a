"""Finds the domains in which evicting or waiting could make room for a job with a layout."""

import numpy as np

from cache.model.hints import NODES_CHANGED, QueueingHint, Signal, Topic
from cache.model.job import Job
from cache.model.topology import Part
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts, Columns
from controlplane.planning.topology.anti_affinity import GroupAntiAffinity
from controlplane.planning.topology.domain_capacity import (
    anchor_rows,
    required_level,
    room_by_domain,
    shared_code,
    subgroup_level,
    widest_divisions,
)

USELESS = np.iinfo(np.int64).max


def rank_by_domain(state: ClusterState, job: Job, free: Columns) -> Amounts:
    """Rank each node by how much its domain lacks, least first. It is USELESS if even `free` is too little."""
    laid_out = sum(len(part.sets) for part in job.layout) == len(job.sets)
    ranks = np.full(state.nodes.size, USELESS if laid_out else USELESS - 1)
    for part in job.layout:
        own = _ranks(state, job, part, free)
        if part.shunned:
            own[~GroupAntiAffinity(state, job.key, part.shunned).allowed] = USELESS
        ranks = np.minimum(ranks, own)
    return ranks


def too_narrow(state: ClusterState, job: Job, free: Columns) -> list[QueueingHint]:
    """Return what would have to change if no domain could take the job even with `free`, or else an empty list."""
    needed = (part for part in job.layout if _minimums(job, part))
    if any((_ranks(state, job, part, free) == USELESS).all() for part in needed):
        return [NODES_CHANGED, Signal(Topic.CAPACITY), Signal(Topic.NETWORK)]
    return []


def _ranks(state: ClusterState, job: Job, part: Part, free: Columns) -> Amounts:
    nodes, anchors = state.nodes, []
    if level := required_level(part):
        needs, anchors = _minimums(job, part) or [(1, part.sets)], anchor_rows(state, part)
    elif part.slices:
        level, needs = part.slices[0].level, [(part.slices[0].size, part.sets)]
    elif level := subgroup_level(part):
        needs = [(max(1, min(each.need for each in part.parts)), part.sets)]
    else:
        return np.zeros(state.nodes.size, np.int64)
    shapes = {job.sets[index].shape for index in part.sets}
    now = {each: nodes.slots(each.requests, nodes.traits.usable(each.rule)) for each in shapes}
    then = {each: nodes.slots(each.requests, nodes.traits.usable(each.rule), free) for each in shapes}
    ranks = np.full(nodes.size, USELESS)
    for codes in widest_divisions(state, level):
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
        positions = np.argsort(np.argsort(lacking, kind="stable"))
        ranks = np.minimum(ranks, np.where(possible, positions, USELESS)[codes])
    return ranks


def _minimums(job: Job, part: Part) -> list[tuple[int, tuple[int, ...]]]:
    return [need for need in job.minimums if set(need.sets).issubset(part.sets)]
