"""What a bound or assumed pod takes up."""

from typing import NamedTuple

from cache.model.allocation import Allocations
from cache.model.reservation import VolumeChoice
from cache.model.resources import Resources
from cache.model.shape import PodQuery, Shape


class Footprint(NamedTuple):
    row: int
    requests: Resources
    shape: Shape | None = None
    """None for a pod that a peer has assumed and this replica has yet to see."""
    matches: frozenset[PodQuery] = frozenset()
    volumes: tuple[VolumeChoice, ...] = ()
    stratum: float | None = None
    """The priority by which a pod that is in no queue can be evicted."""
    allocations: Allocations = ()
