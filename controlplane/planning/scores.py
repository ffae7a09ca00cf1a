"""Which of the nodes that can take a pod is best. Scores are floats; they never decide whether a pod fits."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cache.model.job import PodSet
from cache.state.cluster import ClusterState
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import untolerated
from controlplane.planning.constraints import cards, cpus, devices, resource_policy
from controlplane.planning.constraints.filter import around, selected_around
from controlplane.planning.constraints.spread import pods_by_domain
from controlplane.planning.fullness import Fullness

Placement = Literal["binpack", "spread"]
Scores = NDArray[np.float64]
Preference = Callable[[ClusterState, PodSet], Iterator[Amounts]]
"""Yields points for every node, or nothing when it has no opinion."""

PACKING_SPAN = 1.0
"""Nodes whose scores lie further apart differ in more than how full they are."""
_LARGE_GANG = 2  # pods
_WEIGHT_OF_BEST_FIT = 0.01  # in cards, beside fragmentation


def score(state: ClusterState, pod_set: PodSet, rows: NDArray[np.intp], placement: Placement) -> Scores:
    """Return a score for each of the nodes, higher for the better.

    Packing spans 1 and sparing accelerators 3, so that users' preferences outweigh both."""
    scores = _packing(state, pod_set, rows, placement)
    for weight, preference in PREFERENCES if has_preferences(state, pod_set) else ():
        if opinions := list(preference(state, pod_set)):
            points = np.sum(opinions, axis=0)[rows]
            if span := points.max() - points.min():
                scores += (points - points.min()) * (weight / span)
    return scores


def has_preferences(state: ClusterState, pod_set: PodSet) -> bool:
    """Return whether anything but how full they are may rank the nodes."""
    return (
        not pod_set.shape.plain
        or _avoids_failures(state, pod_set)
        or bool(pod_set.matches or state.nodes.traits.soft_tainted or state.cards.decks)
    )


def _packing(state: ClusterState, pod_set: PodSet, rows: NDArray[np.intp], placement: Placement) -> Scores:
    nodes, fullness = state.nodes, Fullness(pod_set.shape.requests)
    losses = None if placement == "spread" else cards.fragmentation(state, pod_set, rows)
    if losses is None:
        return np.asarray(fullness.score(nodes, rows, spreads=placement == "spread"))
    wasted = fullness.accelerators_wasted(nodes, rows)
    costs = losses + _WEIGHT_OF_BEST_FIT * (fullness.left_over(nodes, rows) + wasted)
    return np.asarray(-costs / max(np.ptp(costs), 1) - 2.0 * np.greater(wasted, 0))


def _soft_taints(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    if state.nodes.traits.soft_tainted:
        tolerations = pod_set.shape.rule.tolerations
        yield state.nodes.traits.taints.map(lambda taints: -len(untolerated(taints, tolerations, soft=True)))


def _avoids_failures(state: ClusterState, pod_set: PodSet) -> bool:
    return bool(state.health.failed_at) and len(pod_set.pods) >= _LARGE_GANG


def _failed_lately(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    """Score down the nodes that have failed lately.

    A node that has failed is likely to fail again, which costs a large gang more than it costs other work."""
    if _avoids_failures(state, pod_set):
        yield state.nodes.mask_of(state.health.failed_at) * np.int64(-1)


def _preferred_nodes(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    for weight, selector in pod_set.shape.preferences:
        yield state.nodes.traits.selected((selector,)) * np.int64(weight)


def _preferred_pods(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    for term in pod_set.shape.pod_rules.preferences:
        yield selected_around(state, term) * term.weight
    for query in pod_set.matches:
        for key, weights in state.affinity.tallies[query].attraction.items():
            yield around(state, key, weights)


def _soft_spread(state: ClusterState, pod_set: PodSet) -> Iterator[Amounts]:
    for spread in pod_set.shape.pod_rules.spreads:
        if not spread.required:
            counted, counts = pods_by_domain(state, pod_set.shape, spread)
            yield -np.where(counted, counts, counts.max() + 1)


PREFERENCES: tuple[tuple[float, Preference], ...] = (
    (32, _soft_taints),
    (4, _failed_lately),
    (8, _preferred_nodes),
    (8, _preferred_pods),
    (8, _soft_spread),
    (256, resource_policy.preference),
    (4, devices.preference),
    (4, cards.preference),
    (2, cpus.preference),
)
