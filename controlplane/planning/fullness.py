"""The score that a node has for a pod by its free room alone. It is the same for one row as for many."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cache.model.cards import NEVER_REQUESTED
from cache.model.resources import PODS, Resources, is_accelerator
from cache.state.nodes.table import NodeTable

Rows = int | NDArray[np.intp]
Figures = Any
"""A float for each of the rows."""

_ACCELERATOR_WEIGHT = 8


class Fullness:
    """Scores nodes for one pod's requests. The nodes must have room for the pod."""

    def __init__(self, requests: Resources) -> None:
        counted = [(name, amount) for name, amount in requests if name != PODS] or list(requests)
        weights = [_ACCELERATOR_WEIGHT if is_accelerator(name) else 1 for name, _ in counted]
        self._terms = [(*request, weight / sum(weights)) for request, weight in zip(counted, weights, strict=True)]
        self._accelerated = _ACCELERATOR_WEIGHT in weights

    def score(self, nodes: NodeTable, rows: Rows, *, spreads: bool) -> Figures:
        left = self.left_over(nodes, rows)
        return (left if spreads else -left) - self.accelerators_wasted(nodes, rows)

    def left_over(self, nodes: NodeTable, rows: Rows) -> Figures:
        """Return the share of each node that would stay free, over the resources that the pod asks for."""
        left: Figures = 0.0
        for name, amount, weight in self._terms:
            left += nodes.inverse_size[name][rows] * (nodes.free[name][rows] - amount) * weight
        return left

    def accelerators_wasted(self, nodes: NodeTable, rows: Rows) -> Figures:
        """Score nodes by the accelerators that the pod would waste.

        A pod that wants no accelerator avoids nodes with any, and among those the ones with most still free."""
        wasted: Figures = 0.0
        for name in () if self._accelerated else filter(is_accelerator, nodes.free):
            if name not in NEVER_REQUESTED:
                inverse_size = nodes.inverse_size[name][rows]
                wasted = np.maximum(wasted, np.sign(inverse_size) * 2 + inverse_size * nodes.free[name][rows])
        return wasted
