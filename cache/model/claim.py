"""A claim gives a pod its room, or a workload its grant, from the decision until the watch shows that it has it."""

from typing import NamedTuple

from cache.model.allocation import Allotments
from cache.model.queue import QueueId
from cache.model.resources import Resources
from cache.model.workload import Grant, Subject


class VolumeChoice(NamedTuple):
    claim: str
    """The PersistentVolumeClaim, as `namespace/name`."""
    volume: str = ""
    """The PersistentVolume to bind it to. Empty when one is to be provisioned for the pod's node."""


class Claim(NamedTuple):
    uid: str
    namespace: str
    name: str
    version: int
    """The object's resourceVersion. The write carries it, so it can never succeed once the object has changed."""
    node: str
    requests: Resources
    author: str
    entangled: bool = False
    """Whether the pod limits others by more than its requests, so that a replica must see it before planning."""
    volumes: tuple[VolumeChoice, ...] = ()
    next_member: str = ""
    doubtful: bool = False
    """Its room may have been given away while its only witness was absent: it is aborted and never bound."""
    queue: QueueId = ""
    """Where a pod is charged."""
    subject: Subject = Subject.POD
    grant: Grant | None = None
    """Of any subject but a pod. Such a claim has no node and no requests."""
    allotments: Allotments = ()
    expires: float = 0
    """Set, in Unix seconds, when another scheduler sends the bind. Such a bind carries no version, so the claim
    outlasts changes to the pod, and ends once the request can no longer succeed. Rouse never carries it out."""
