"""Node labels, taints and features as arrays, and cached masks of the nodes that a rule admits."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from cache.model.hints import Mask
from cache.model.node import Node
from cache.model.selectors import NODE_NAME, Effect, NodeSelector, Operator, Requirement, Taint, Toleration
from cache.model.shape import NodeRule
from cache.state.counts import bump

V = TypeVar("V", bound=Hashable)
Codes = NDArray[np.intp]

_CACHED_MASKS = 4096


class LabelColumn(Generic[V]):
    """One trait of every node, as small integers. A test runs once for each distinct value, not for each node."""

    def __init__(self, value_of: Callable[[Node], V], absent: V, nodes: list[Node | None]) -> None:
        self._value_of, self._absent = value_of, absent
        self._fill(nodes)

    def set(self, row: int, nodes: list[Node | None]) -> None:
        if len(self.code_of) > 2 * len(nodes):  # values of nodes that are long gone
            self._fill(nodes)
        self.codes[row] = self._code(nodes[row])

    def map(self, function: Callable[[V], int]) -> NDArray[np.int64]:
        return np.array([function(value) for value in self.code_of], np.int64)[self.codes]

    def where(self, test: Callable[[V], bool]) -> Mask:
        return self.map(test).astype(np.bool_)

    def among(self, values: tuple[V, ...]) -> Mask:
        chosen = np.zeros(len(self.code_of), np.bool_)
        chosen[[self.code_of[value] for value in values if value in self.code_of]] = True
        return chosen[self.codes]

    def values_on(self, mask: Mask) -> list[V]:
        values = list(self.code_of)
        return [values[code] for code in np.flatnonzero(np.bincount(self.codes[mask])).tolist()]

    def _fill(self, nodes: list[Node | None]) -> None:
        self.code_of: dict[V, int] = {self._absent: 0}
        self.codes: Codes = np.array([self._code(node) for node in nodes], np.intp)

    def _code(self, node: Node | None) -> int:
        return self.code_of.setdefault(self._value_of(node), len(self.code_of)) if node else 0


def untolerated(taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...], *, soft: bool = False) -> list[Taint]:
    return [
        taint
        for taint in taints
        if (taint.effect == Effect.PREFER_NO_SCHEDULE) == soft and not any(t.tolerates(taint) for t in tolerations)
    ]


class Traits:
    """Masks that it returns are shared: copy one before changing it."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.present: Mask = np.zeros(0, np.bool_)
        self.version = 0
        self.soft_tainted = 0
        """How many nodes have a PreferNoSchedule taint."""
        self.booked: Mapping[str, tuple[str, ...]] = {}
        """By booking, the names of its nodes."""
        self._label_keys: dict[str, int] = {}
        self.selected = lru_cache(_CACHED_MASKS)(self._selected)
        self.usable = lru_cache(_CACHED_MASKS)(self._usable)
        self.taints = LabelColumn[tuple[Taint, ...]](lambda node: node.taints, (), self.nodes)
        self.features = LabelColumn[frozenset[str]](lambda node: node.features, frozenset(), self.nodes)
        self._unlabelled = LabelColumn[str | None](lambda _: None, None, self.nodes)
        self._labels: dict[str, LabelColumn[str | None]] = {}

    def grow(self, more: int) -> None:
        self.nodes += [None] * more
        self.present = np.pad(self.present, (0, more))
        for column in (self.taints, self.features, self._unlabelled):
            column.codes = np.pad(column.codes, (0, more))
        self._labels = {}
        self._forget_masks()

    def put(self, row: int, node: Node | None) -> bool:
        """Store the row's node, or with None remove it. Return whether any trait has changed."""
        old, self.nodes[row] = self.nodes[row], node
        if old and node and (old.labels, old.taints, old.features) == (node.labels, node.taints, node.features):
            return False
        for counted, sign in ((old, -1), (node, 1)):
            if counted:
                self.soft_tainted += sign * bool(untolerated(counted.taints, (), soft=True))
                for key in counted.labels:
                    bump(self._label_keys, key, sign)
        for key in old.labels.keys() - self._label_keys.keys() if old else ():
            self._labels.pop(key, None)
        self.present[row] = node is not None
        self.taints.set(row, self.nodes)
        self.features.set(row, self.nodes)
        for column in self._labels.values():
            column.set(row, self.nodes)
        self._forget_masks()
        return True

    def label(self, key: str) -> LabelColumn[str | None]:
        """Return the label's column. Nodes with the same code share a domain, and code 0 is for a missing label."""
        if key not in self._labels:
            if key == NODE_NAME:
                self._labels[key] = LabelColumn(lambda node: node.name, None, self.nodes)
            elif key in self._label_keys:
                self._labels[key] = LabelColumn(lambda node: node.labels.get(key), None, self.nodes)
        return self._labels.get(key, self._unlabelled)

    def book(self, booked: Mapping[str, tuple[str, ...]]) -> None:
        self.booked = booked
        self._forget_masks()

    def booked_by(self, booking: str) -> Mask:
        return self.label(NODE_NAME).among(self.booked.get(booking, ()))

    def tolerated(self, tolerations: tuple[Toleration, ...]) -> Mask:
        return self.taints.where(lambda taints: not untolerated(taints, tolerations))

    def having(self, features: tuple[str, ...]) -> Mask:
        return self.features.where(lambda declared: declared.issuperset(features))

    def _selected(self, selector: NodeSelector) -> Mask:
        selected = np.zeros_like(self.present)
        for alternative in selector:
            meets = self.present.copy()
            for requirement in alternative:
                meets &= self._meeting(requirement)
            selected |= meets
        return selected

    def _usable(self, rule: NodeRule) -> Mask:
        usable = self.selected(rule.selector) & self.tolerated(rule.tolerations) & self.having(rule.features)
        for booking in rule.bookings:
            usable &= ~self.booked_by(booking)
        return usable

    def _meeting(self, requirement: Requirement) -> Mask:
        column = self.label(requirement.key)
        # Looked up directly, since a hostname label has as many values as there are nodes.
        if requirement.operator == Operator.IN:
            return column.among(requirement.values)
        if requirement.operator == Operator.NOT_IN:
            return ~column.among(requirement.values)
        return column.where(requirement.accepts)

    def _forget_masks(self) -> None:
        self.version += 1
        self.selected.cache_clear()
        self.usable.cache_clear()
