"""Room that is kept for a job which cannot start yet. A hold only steers planning: nothing is ever bound from it."""

from enum import StrEnum
from typing import NamedTuple

from cache.model.allocation import Allotments
from cache.model.gang import JobKey
from cache.model.queue import Demand, QueueId
from cache.model.resources import Resources
from cache.model.workload import Subject


class Ground(StrEnum):
    """The right by which a victim is evicted. The values are Kueue's reasons, where it has one."""

    PRIORITY = "InClusterQueue"
    RECLAIM = "InCohortReclamation"
    FAIR_SHARE = "InCohortFairSharing"
    BORROWING = "InCohortReclaimWhileBorrowing"
    POD_PRIORITY = "LowerPodPriority"
    RESERVATION = "RoomWasReserved"


class Victim(NamedTuple):
    subject: Subject
    uid: str
    version: int
    """Of a workload: tells the grant that is meant from a later one."""
    ground: Ground | None = None
    """None for one that is leaving anyway, and is only waited for."""
    message: str = ""
    """What its owner is told. It names the preemptor only within one namespace."""


class Hold(NamedTuple):
    job: JobKey
    shard: str
    rank: tuple[int, int, int]
    """The job's priority negated, its creation and its arrival."""
    places: tuple[tuple[str, Resources], ...]
    """Nodes, and how much of each."""
    charges: tuple[tuple[QueueId, Demand], ...]
    made: float
    """Unix seconds, as are the other times."""
    until: float
    """Before this, no other room is looked for."""
    victims: tuple[Victim, ...] = ()
    """With none it is a reservation, which waits for work to end by itself."""
    start: float | None = None
    """Of a reservation: by when the work in its way says that it will have ended."""
    allotments: tuple[tuple[str, Allotments], ...] = ()
    """Of each of its pods that has any, with the node."""
    entangled: tuple[tuple[str, str], ...] = ()
    """The uid and the node of each of its pods, or templates, that has host ports or a part in affinity rules."""
    shunned: tuple[str, ...] = ()
    """Earlier victims that could not be evicted."""
    foreign: bool = False
    """Whether it is for another scheduler's pod. It then has no victims, and only a better-ranked job may pass it.
    With `until` 0 it follows the pod's nomination. Otherwise it is for a pod that has waited long and lost a race."""

    @property
    def queue(self) -> QueueId:
        return self.charges[0][0] if self.charges else ""
