"""A node, reduced to what placement reads."""

from typing import NamedTuple

from cache.model.resources import Resources
from cache.model.selectors import Labels, Taint

NOT_READY, UNREACHABLE = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


class Node(NamedTuple):
    name: str
    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    features: frozenset[str] = frozenset()
    installed: Resources = ()
    """The capacity in ACK's GPU resources. Unlike what is allocatable, it includes cards that have failed."""
    recovered_at: int = 0
    """When it became ready again after an outage, or 0."""

    @property
    def is_down(self) -> bool:
        return any(taint.key in (NOT_READY, UNREACHABLE) for taint in self.taints)
