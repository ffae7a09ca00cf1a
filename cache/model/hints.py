"""Queueing hints: the conditions under which a rejected job is worth another attempt."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cache.model.queue import FlavorResource, QueueId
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
    DEVICES = "its resource claims, their classes, or the devices that they could use change"
    CARDS = "a GPU gains room, or a node's cards change"
    NUMA = "a NUMA node gains room, or a node's CPU topology changes"
    RESOURCE_POLICY = "its resource policy, or the number of pods in that policy's units, changes"
    NETWORK = "the network topology changes, or a group that it must keep apart from moves"
    QUEUE = "its queue, a queue of the same tree or one of their flavors is edited"
    QUOTA = "use changes in its queue's tree"
    QUOTA_FREED = "quota is freed in its queue's tree"
    ROOM = "a node gains room"
    CAPACITY = "what the nodes offer changes"
    NAMESPACE = "its namespace is relabelled"
    FIRST_IN_QUEUE = "it comes first in its queue"
    LOWEST_PRIORITY = "work of a lower priority starts"
    EVICTABLE = "work that it might preempt starts or changes"
    BUDGET = "a disruption budget changes"
    ANY_RESERVATION = "room that is reserved for another job changes"
    RESERVATION = "the room that is reserved for it changes"
    SEARCH = "a longer search finds a way to start it"
    VICTIM = "the work that was preempted for it leaves"


class Signal(NamedTuple):
    """Something has happened to `subject`."""

    topic: Topic
    subject: Hashable = None


class Usable(NamedTuple):
    """The nodes that the rule admits could take so many pods of this size if they were empty."""

    rule: NodeRule
    requests: Resources = ()
    needed: int = 1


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
    """Narrows the rule to the nodes that other constraints left. Those constraints bring hints of their own."""
    domains: NDArray[np.intp] | None = None
    """A code for each node, 0 for none. With it, `needed` and `found` are about the roomiest domain alone."""


class QuotaRoom(NamedTuple):
    """The queue can be charged this much more."""

    queue: QueueId
    flavor_resource: FlavorResource
    amount: int


class Paced(NamedTuple):
    """The signal may help, but only another attempt can tell. Such attempts are paced, the costly ones most."""

    signal: Signal
    effort: int = 0
    """What the last attempt cost, in ordinary attempts."""
    test: Callable[[], bool] | None = None
    """Quick, and false if an attempt would be in vain."""


class Filtered(NamedTuple):
    """The signal has come, and the test says that it may help. Unlike a paced hint, it is heeded at once."""

    signal: Signal
    test: Callable[[set[int]], bool]
    """Quick. It is given the rows that gained room along with the signal."""


class At(NamedTuple):
    time: float
    """Unix seconds."""


QueueingHint = Signal | Usable | FreeInTotal | Room | QuotaRoom | Paced | Filtered | At
NODES_CHANGED = Signal(Topic.NODES)
