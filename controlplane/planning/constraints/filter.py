"""The result of a constraint, and sums over topology domains that several constraints share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cache.model.decision import Cause
from cache.model.hints import Mask, Signal
from cache.model.job import PodSet
from cache.model.shape import PodQuery, PodTerm
from cache.state.cluster import ClusterState
from cache.state.nodes.affinity import PerRow
from cache.state.nodes.table import Amounts
from cache.state.nodes.traits import Codes


class Filter(NamedTuple):
    allowed: Mask
    cause: Cause
    hints: tuple[Signal, ...]
    """Everything, besides a change of the nodes, that could allow a node which is ruled out now."""
    opened_by: PodQuery | None = None
    """Placing a pod that this query selects may allow more nodes."""
    one_per: Codes | None = None
    """Pods of the set rule each other out within each of these domains (0 is no domain)."""
    term: PodTerm | None = None
    """The anti-affinity term behind `one_per`. Sets that have the same one rule each other out too."""
    rival_claims: frozenset[str] = frozenset()
    """Volume claims that compete for volumes. Placing another pod that mounts one of them may allow more nodes."""
    slots: Amounts | None = None
    """The most pods of the set that the filter lets each node take."""
    ends: float | None = None
    """The Unix time at which the filter allows more nodes by itself."""
    opens: bool = False
    """Whether placing the job's own pods may allow more nodes."""
    most: Callable[[Amounts], int] | None = None
    """Returns the most pods of the set that the filter allows in all, given each node's room."""


Constraint = Callable[[ClusterState, PodSet], Iterator[Filter]]


def per_node(state: ClusterState, counts: PerRow) -> Amounts:
    dense = np.zeros(state.nodes.size, np.int64)
    dense[list(counts)] = list(counts.values())
    return dense


def per_domain(codes: Codes, amounts: Amounts) -> Amounts:
    """Return for each node the sum over its domain, or 0 if it is in none."""
    sums = np.bincount(codes, amounts, minlength=1).astype(np.int64)
    sums[0] = 0
    return sums[codes]


def selected_around(state: ClusterState, term: PodTerm) -> Amounts:
    """Return for each node how many of the term's pods are in its domain."""
    found = around(state, term.topology_key, state.affinity.tallies[term.query].selected)
    return (
        found - around(state, term.topology_key, state.affinity.tallies[term.unless].selected) if term.unless else found
    )


def around(state: ClusterState, topology_key: str, counts: PerRow) -> Amounts:
    """Return for each node the sum of `counts` over the nodes that share its value of the label."""
    column = state.nodes.traits.label(topology_key)
    sums = np.zeros(len(column.code_of), np.int64)
    np.add.at(sums, column.codes[list(counts)], list(counts.values()))
    sums[0] = 0
    return sums.take(column.codes)
