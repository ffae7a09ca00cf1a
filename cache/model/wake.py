"""Conditions under which a rejected job is worth another attempt."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.queue import QueueId, Stock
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
    QUEUE = "its queue, a queue of the same tree or one of their flavors is edited"
    QUOTA = "use changes in its queue's tree, and there is work that it may preempt"
    NAMESPACE = "its namespace is relabelled"
    FIRST_IN_QUEUE = "it comes first in its queue"
    LOWEST_PRIORITY = "a pod of lower priority is placed"
    STARTED = "work that it may preempt has started"
    EVICTABLE = "work that it could not preempt changes"
    BUDGET = "a disruption budget changes"
    HOLD = "the room that is held for it, or for a job in its way, changes"
    VICTIM = "the work that was preempted for it has left"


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


Leeway = Callable[[], AbstractContextManager[Mapping[str, NDArray[np.int64]] | None] | None]
"""While its context lasts, the holds that do not bind the job are lifted. It gives what each node would have free once
the job had evicted whom it may, or None for what is free. None in place of a context says that it makes no difference."""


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
    leeway: Leeway | None = None
    evicts: bool = False
    """Whether it counts room that must be cleared first, and so holds only with a leeway that gives such room."""


class QuotaRoom(NamedTuple):
    """The queue can be charged this much more."""

    queue: QueueId
    stock: Stock
    amount: int
    leeway: Leeway | None = None


class Retest(NamedTuple):
    """The signal has come, and the test passes. Equal tests are run once for all who wait on them."""

    signal: Signal
    test: Callable[[], bool]


class At(NamedTuple):
    time: float
    """Unix seconds."""


Wake = Signal | Usable | FreeInTotal | Room | QuotaRoom | Retest | At
NODES_CHANGED = Signal(Topic.NODES)
