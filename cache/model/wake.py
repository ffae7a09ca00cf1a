"""Conditions under which a rejected job is worth another attempt."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.resources import Resources
from cache.model.shape import NodeRule

Mask = NDArray[np.bool_]
"""One flag for each row of the node table."""


class Topic(StrEnum):
    """Each value completes "it is tried again when"."""

    NODES = "a node is added, removed, relabelled or has its taints changed"
    POD_ARRIVED = "a pod that its rules select is placed"
    POD_LEFT = "a pod that its rules select, or whose rules select it, leaves"
    PORT = "its host port is given up"
    VOLUME_CLAIM = "its volume claim changes or loses a user"
    VOLUME = "its volume changes"
    STORAGE_CLASS = "its storage class, or that class's volumes or capacity, change"
    STORAGE_DRIVER = "its storage driver changes"
    DETACHED = "a volume is detached or an attach limit changes"


class Signal(NamedTuple):
    """Something has happened to `subject`."""

    topic: Topic
    subject: Hashable = None


class Usable(NamedTuple):
    """There is a node that the rule admits."""

    rule: NodeRule


class FreeInTotal(NamedTuple):
    """This much is free, summed over all nodes."""

    resource: str
    amount: int


@dataclass(frozen=True, slots=True, eq=False)
class Room:
    """A node that the rule admits has gained room, and such nodes can now take `needed` pods of this size."""

    rule: NodeRule
    requests: Resources
    needed: int
    found: int
    """How many they could take at the time of the rejection."""
    within: Mask | None = None
    """Narrows the rule to the nodes that other constraints left. Those constraints bring wakes of their own."""


Wake = Signal | Usable | FreeInTotal | Room
NODES_CHANGED = Signal(Topic.NODES)
