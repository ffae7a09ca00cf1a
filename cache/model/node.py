"""A node, reduced to what placement reads."""

from typing import NamedTuple

from cache.model.resources import Resources
from cache.model.selectors import Labels, Taint


class Node(NamedTuple):
    name: str
    labels: Labels
    allocatable: Resources
    taints: tuple[Taint, ...] = ()
    features: frozenset[str] = frozenset()
    installed: Resources = ()
    """The capacity in ACK's GPU resources. Unlike what is allocatable, it includes cards that have failed."""
