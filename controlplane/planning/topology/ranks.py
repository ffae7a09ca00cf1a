"""Assigns pods to the chosen nodes, so that neighbours in rank are neighbours in the network."""

from collections.abc import Sequence

import numpy as np

from cache.model.decision import Assignment, Plan
from cache.model.job import Job, Repeated
from cache.model.rank import in_rank_order
from cache.model.topology import LOWEST_TIER, Part
from cache.state.cluster import ClusterState
from controlplane.planning.trial import PlacedPod


def ranked_plan(state: ClusterState, job: Job, steps: Sequence[PlacedPod], origins: Sequence[int]) -> Plan:
    by_set: list[list[PlacedPod]] = [[] for _ in job.sets]
    for step in steps:
        by_set[origins[step.set_index]].append(step)
    parts = {index: part for part in job.layout for index in part.sets}
    names, assignments = state.nodes.names, []
    for index, (pod_set, own) in enumerate(zip(job.sets, by_set, strict=True)):
        pods = pod_set.pods
        if index in parts and own:
            own[:] = _along_the_tree(state, parts[index], own)
            pods = pods if isinstance(pods, Repeated) else in_rank_order(pods)
        assignments += [
            Assignment(pod, names[row], volumes, pod_set.queue, allocations)
            for pod, (_, row, volumes, allocations) in zip(pods, own, strict=False)
        ]
    return Plan(assignments)


def _along_the_tree(state: ClusterState, part: Part, steps: list[PlacedPod]) -> list[PlacedPod]:
    level = part.slices[0].level if part.slices else part.near.level if part.near else LOWEST_TIER
    rows = np.array([step.row for step in steps])
    order = np.lexsort([rows, *(codes[rows] for codes in state.topology.ladder(level).rungs)])
    return [steps[index] for index in order.tolist()]
