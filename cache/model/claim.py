"""A claim gives a pod its room from the moment of the decision until the watch shows the pod bound or gone."""

from typing import NamedTuple

from cache.model.resources import Resources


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
    """The pod's resourceVersion. The bind carries it, so the claim can never bind once the pod has changed."""
    node: str
    requests: Resources
    author: str
    entangled: bool = False
    """Whether the pod limits others by more than its requests, so that a replica must see it before planning."""
    volumes: tuple[VolumeChoice, ...] = ()
    next_member: str = ""
    doubtful: bool = False
    """Its room may have been given away while its only witness was absent: it is aborted and never bound."""
