"""A reservation sets capacity aside, on nodes and in queues, for work that does not use it yet."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple

from cache.model.allocation import Allocations
from cache.model.gang import JobKey
from cache.model.queue import Demand, QueueId, unflavored
from cache.model.resources import Resources
from cache.model.shape import PodQuery, Shape
from cache.model.workload import Admission, Subject


class ReservationKind(Enum):
    ASSUMED = auto()
    """A bind or an admission that is decided, until the watch shows its outcome. Only this kind is carried out."""
    PEER = auto()
    """What another replica is about to assume for a better-ranked job. It is local, and lasts two seconds."""
    ADMITTED = auto()
    """The nodes of an admitted workload, until its pods take them. It is rebuilt from the Workload's status."""
    NOMINATED = auto()
    """The capacity that a preemptor's victims are leaving, or the node that another scheduler has nominated."""
    BACKFILL = auto()
    """The capacity that frees up for a job which has waited long. Work that ends in time may use it meanwhile."""

    MOVED = auto()
    """The new place of work that is moved to defragment, until that work has taken it."""


MOVE = "move/"
"""The owner of such a reservation is this, the uid of the workload or of the pods' controller, `/` and a victim."""


class PreemptionReason(StrEnum):
    """The right by which a victim is evicted. The values are Kueue's reasons, where it has one."""

    PRIORITY = "InClusterQueue"
    RECLAIM = "InCohortReclamation"
    FAIR_SHARE = "InCohortFairSharing"
    BORROWING = "InCohortReclaimWhileBorrowing"
    POD_PRIORITY = "LowerPodPriority"
    RESERVATION = "RoomWasReserved"
    MOVE = "Defragmentation"
    BOOKING = "NodesWereBooked"


class Victim(NamedTuple):
    subject: Subject
    uid: str
    version: int
    """Of a workload: tells the admission that is meant from a later one."""
    reason: PreemptionReason | None = None
    """None for one that is leaving anyway, and is only waited for."""
    message: str = ""
    """What its owner is told. It names the preemptor only within one namespace."""


class VolumeChoice(NamedTuple):
    claim: str
    """The PersistentVolumeClaim, as `namespace/name`."""
    volume: str = ""
    """The PersistentVolume to bind it to. Empty when one is to be provisioned for the pod's node."""


class NodeAssignment(NamedTuple):
    """What a reservation takes of one node."""

    node: str
    requests: Resources
    allocations: tuple[Allocations, ...] = ()
    """The devices, cards and CPUs of each pod that has any."""
    volumes: tuple[VolumeChoice, ...] = ()
    entangled: tuple[str, ...] = ()
    """The uids of the waiting pods, or templates, that have host ports or a part in affinity rules."""
    times: int = 1
    """How often `requests` are taken. An admitted workload takes them once for each pod."""
    shape: Shape | None = None
    """The shape of those pods, so that their ports, affinity and devices count before they exist."""
    matches: frozenset[PodQuery] = frozenset()


class Reservation(NamedTuple):
    kind: ReservationKind
    owner: JobKey
    """The waiting job, or the uid of the pod or workload that is assumed or admitted."""
    nodes: tuple[NodeAssignment, ...] = ()
    """One for each node, or for an admitted workload one for each node and pod set."""
    quota: tuple[tuple[QueueId, Demand], ...] = ()

    # An assumed reservation also says what to write, and to which object.
    namespace: str = ""
    name: str = ""
    version: int = 0
    """The object's resourceVersion. The write carries it, so it can never succeed once the object has changed."""
    author: str = ""
    """The replica that decided."""
    entangled: bool = False
    """Whether the pod limits others by more than its requests, so that a replica must see it before planning."""
    next_member: str = ""
    doubtful: bool = False
    """Whether the capacity may have been given away while the only replica that knew was absent. It is then aborted."""
    subject: Subject = Subject.POD
    admission: Admission | None = None
    """The quota and nodes of any subject but a pod. They stand in for `nodes` and `quota`."""
    expires: float = 0
    """Set, in Unix seconds, when another scheduler sends the bind. Such a bind carries no version, so the reservation
    outlasts changes to the pod, and ends once the request can no longer succeed. Rouse never carries it out."""

    # A nominated or backfill reservation also says who waits, and for what.
    shard: str = ""
    rank: tuple[int, int, int] = (0, 0, 0)
    """The job's priority negated, its creation and its arrival."""
    made: float = 0
    """Unix seconds, as are the other times."""
    until: float = 0
    """Before this time, the job looks for no other capacity."""
    start: float | None = None
    """When the work in the way of a backfill reservation is expected to have ended."""
    awaited: tuple[str, ...] = ()
    """The uids under which that work is charged. Its quota will serve the reservation."""
    overruns: int = 0
    """How often backfilled work has put `start` off by outlasting its prediction."""
    victims: tuple[Victim, ...] = ()
    shunned: tuple[str, ...] = ()
    """Earlier victims that could not be evicted."""
    foreign: bool = False
    """Whether the owner is another scheduler's pod. It has no victims, and only a better-ranked job may pass it."""

    @property
    def is_assumed(self) -> bool:
        return self.kind is ReservationKind.ASSUMED

    @property
    def recovers(self) -> bool:
        """Whether it is for a job that recovers from a fault, which ranks as the oldest of its priority."""
        return not self.rank[1]

    @property
    def mover(self) -> str:
        """For a moved reservation, the uid of the workload or the controller whose pods may use it."""
        return self.uid.split("/")[1] if self.kind is ReservationKind.MOVED else ""

    @property
    def uid(self) -> str:
        """The owner, which is a pod or a workload."""
        assert isinstance(self.owner, str)
        return self.owner

    @property
    def node(self) -> str:
        """The first node, which for a pod is the only one. Empty without any."""
        return self.nodes[0].node if self.nodes else ""

    @property
    def queue(self) -> QueueId:
        return self.quota[0][0] if self.quota else ""

    @property
    def requests(self) -> Resources:
        """The requests of an assumed pod."""
        return self.nodes[0].requests if self.nodes else ()

    @property
    def volumes(self) -> tuple[VolumeChoice, ...]:
        """The volumes of an assumed pod."""
        return self.nodes[0].volumes if self.nodes else ()

    @property
    def allocations(self) -> Allocations:
        """The devices, cards and CPUs of an assumed pod."""
        return self.nodes[0].allocations[0] if self.nodes and self.nodes[0].allocations else ()

    @property
    def by_node(self) -> dict[str, Resources]:
        """The requests on each node, for any kind but an admitted reservation."""
        return {each.node: each.requests for each in self.nodes}


def assume(
    uid: str,
    namespace: str,
    name: str,
    version: int,
    node: str,
    requests: Resources,
    author: str,
    entangled: bool = False,
    volumes: tuple[VolumeChoice, ...] = (),
    next_member: str = "",
    doubtful: bool = False,
    queue: QueueId = "",
    subject: Subject = Subject.POD,
    admission: Admission | None = None,
    allocations: Allocations = (),
    expires: float = 0,
) -> Reservation:
    """Return the assumed reservation of a pod on a node, or of a workload, which has no `node`."""
    nodes = (NodeAssignment(node, requests, (allocations,) if allocations else (), volumes),) if node else ()
    quota = ((queue, unflavored(requests)),) if queue else ()
    write = namespace, name, version, author, entangled, next_member, doubtful, subject, admission, expires
    return Reservation(ReservationKind.ASSUMED, uid, nodes, quota, *write)
