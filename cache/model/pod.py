"""A pod, reduced to what scheduling reads."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cache.model.allocation import Allocations
from cache.model.gang import GangKey, Membership
from cache.model.queue import QueueRef
from cache.model.selectors import Labels
from cache.model.shape import PodQuery, Shape
from cache.model.terms import USUAL_TERMS, Terms

NEXT_MEMBER_ANNOTATION = "rouse.scheduler/next-member"
"""`v1:<uid>`, set by the bind. The members of a starting gang form a ring, which shows a start that broke off."""
NEXT_MEMBER_FORMAT = "v1:"
WORKLOAD_ANNOTATION, TEMPLATE_LABEL = "kueue.x-k8s.io/workload", "kueue.x-k8s.io/podset"
"""Put on the pods of an admitted workload. Together they name a pod's pod set."""
CRITICAL_PRIORITY = 2_000_000_000
"""That of the class `system-cluster-critical`. A kubelet evicts other pods to admit a pod of this priority or more."""


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


_FINISHED = Phase.SUCCEEDED, Phase.FAILED


class Told(NamedTuple):
    """The pod's `PodScheduled=False` condition."""

    reason: str
    message: str


class PodSetRef(NamedTuple):
    """The workload of its namespace, and the template in it, that the pod was made from."""

    workload: str
    template: str


class Owner(NamedTuple):
    """The object that controls a pod."""

    kind: str
    name: str
    uid: str


@dataclass(slots=True)
class Pod:
    """Two records of a pod are equal when they differ in nothing that could change a decision."""

    uid: str
    namespace: str
    name: str
    version: int = field(compare=False)
    """The resourceVersion."""
    created: int
    """Unix seconds."""
    labels: Labels
    shape: Shape
    priority: int = 0
    node: str = ""
    phase: Phase = Phase.PENDING
    ours: bool = True
    """Whether its schedulerName is one of Rouse's."""
    gated: bool = False
    has_allocation_gate: bool = False
    """Whether one of its gates is Volcano's, which is the scheduler's to lift."""
    terminating: bool = False
    membership: Membership | None = None
    controller: str = ""
    """Of a gang member: the uid of the object that made it."""
    problem: str = ""
    """Why it cannot be scheduled as written: names the object, the field and the cause."""
    next_member: str = ""
    queue: QueueRef | None = None
    """The queue that it names itself."""
    pod_set: PodSetRef | None = None
    terms: Terms = USUAL_TERMS
    started: int = 0
    """When it was bound."""
    due_gone: int = 0
    """Of a terminating pod: when its grace period ends."""
    allocations: Allocations = ()
    implied: GangKey | None = None
    """The gang that it is in if its Indexed Job turns out to be one."""
    disruption_target: bool = False
    """Of a pod that Rouse has bound: whether its eviction has been announced, so that its deletion may be on the
    way."""
    outlasts_outage: bool = False
    """Of a bound member of a gang or a workload: whether it states a toleration of its own for a node that is down."""
    has_faulty_device: bool = False
    eviction_at: int = 0
    """The time of the eviction of which it has been given notice, or 0."""
    nominated: str = ""
    """Of another scheduler's waiting pod: its `status.nominatedNodeName`."""
    told: Told | None = field(default=None, compare=False)
    owner: Owner | None = field(default=None, compare=False)
    traceparent: str = field(default="", compare=False)

    # Kept by the state.
    arrival: int = field(default=0, compare=False)
    """The version at which it was first seen. It orders pods created in the same second."""
    matches: frozenset[PodQuery] = field(default=frozenset(), compare=False)
    """The queries of any pod's rules that select this pod: all that matters about its labels."""

    @property
    def finished(self) -> bool:
        return self.phase in _FINISHED

    @property
    def is_replica(self) -> bool:
        """Whether Rouse has bound it for a Deployment."""
        return self.ours and bool(self.node) and self.owner is not None and self.owner.kind == "ReplicaSet"

    @property
    def wants_node(self) -> bool:
        return self.ours and not (self.node or self.gated or self.terminating or self.phase in _FINISHED)
