"""Topology spread."""

from collections.abc import Iterator

import numpy as np

from cache.model.decision import Cause, Reason
from cache.model.hints import Mask, Signal, Topic
from cache.model.job import PodSet
from cache.model.shape import Shape, Spread
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from controlplane.planning.constraints.filter import Filter, per_domain, per_node


def filters(state: ClusterState, pod_set: PodSet) -> Iterator[Filter]:
    for spread in pod_set.shape.pod_rules.spreads:
        if not spread.required:
            continue
        codes = state.nodes.traits.label(spread.topology_key).codes
        counted, counts = pods_by_domain(state, pod_set.shape, spread)
        domains = np.count_nonzero(np.bincount(codes[counted]))
        least = counts[counted].min() if domains >= max(1, spread.min_domains) else 0
        yield Filter(
            (codes > 0) & (counts + (spread.query in pod_set.matches) - least <= spread.max_skew),
            Cause(Reason.TOPOLOGY_SPREAD, f"topology spread over {spread.topology_key} cannot be kept"),
            (Signal(Topic.POD_ARRIVED, spread.query), Signal(Topic.POD_LEFT, spread.query)),
            opened_by=spread.query,
        )


def pods_by_domain(state: ClusterState, shape: Shape, spread: Spread) -> tuple[Mask, Amounts]:
    """Return the nodes that the constraint counts, and for each node the counted pods in its domain."""
    traits = state.nodes.traits
    counted = (traits.selected(shape.rule.selector) if spread.honours_selector else traits.present).copy()
    if spread.honours_taints:
        counted &= traits.tolerated(shape.rule.tolerations)
    for other in shape.pod_rules.spreads:
        if other.required == spread.required:
            counted &= traits.label(other.topology_key).codes > 0
    pods = per_node(state, state.affinity.tallies[spread.query].selected) * counted
    return counted, per_domain(traits.label(spread.topology_key).codes, pods)
