"""What planning a job yields: a plan, a rejection, or a rejection with a reservation."""

from enum import StrEnum
from typing import NamedTuple

from cache.model.allocation import Allocations
from cache.model.gang import JobKey
from cache.model.hints import QueueingHint
from cache.model.pod import Pod
from cache.model.queue import QueueId
from cache.model.reservation import Reservation, VolumeChoice
from cache.model.search import Search
from cache.model.workload import Admission


class Assignment(NamedTuple):
    pod: Pod
    node: str
    volumes: tuple[VolumeChoice, ...] = ()
    queue: QueueId = ""
    allocations: Allocations = ()


class Plan(NamedTuple):
    assignments: list[Assignment]
    admission: Admission | None = None
    """Of a workload. Its assignments are then for pods that are yet to come."""


class Reason(StrEnum):
    INVALID = "Invalid"
    GROUP_MISSING = "GroupMissing"
    MEMBERS_MISSING = "MembersMissing"
    NO_NODES = "NoNodes"
    NODE_SELECTOR = "NodeSelector"
    TAINT = "Taint"
    NODE_FEATURES = "NodeFeatures"
    HOST_PORT = "HostPort"
    POD_AFFINITY = "PodAffinity"
    POD_ANTI_AFFINITY = "PodAntiAffinity"
    TOPOLOGY_SPREAD = "TopologySpread"
    VOLUME = "Volume"
    ATTACH_LIMIT = "AttachLimit"
    DEVICES = "Devices"
    CARDS = "Cards"
    NUMA = "Numa"
    RESOURCE_POLICY = "ResourcePolicy"
    NETWORK_TOPOLOGY = "NetworkTopology"
    RESOURCES = "Resources"
    NO_ARRANGEMENT = "NoArrangement"
    QUEUE_MISSING = "QueueMissing"
    QUEUE_INACTIVE = "QueueInactive"
    NOT_ALLOWED = "NotAllowed"
    NO_FLAVOR = "NoFlavor"
    OVER_LIMIT = "OverLimit"
    QUOTA = "Quota"
    QUEUE_ORDER = "QueueOrder"
    BUDGET = "Budget"
    HELD = "Held"
    UNREADABLE = "Unreadable"
    PREEMPTING = "Preempting"
    RESERVED = "Reserved"
    BOOKED = "Booked"


QUOTA_REASONS = Reason.QUOTA, Reason.OVER_LIMIT, Reason.NO_FLAVOR
QUEUE_REASONS = (
    *QUOTA_REASONS,
    Reason.QUEUE_MISSING,
    Reason.QUEUE_INACTIVE,
    Reason.NOT_ALLOWED,
    Reason.QUEUE_ORDER,
    Reason.BUDGET,
    Reason.HELD,
    Reason.UNREADABLE,
)
"""Those that no further node would remove."""


class Cause(NamedTuple):
    reason: Reason
    text: str
    on_any_node: bool = False
    """Whether it would apply to any added node too, though more nodes often remove its kind of reason."""


class Rejection(NamedTuple):
    """Why a job waits. Its texts hold no number that drifts, so that pods need not be rewritten."""

    lead: str
    causes: tuple[Cause, ...]
    """What stands in the way on the nodes that came closest. Never empty."""
    others: tuple[Cause, ...] = ()
    """What else rules out some nodes."""
    missing_pods: int = 0
    """The shortfall: how many more pods need a place, or need to exist."""
    hints: tuple[QueueingHint, ...] = ()
    """Besides these, any change to the job itself wakes it."""
    limits_reached: tuple[Search, ...] = ()
    """The searches that ended at their limit. With any, the job may well fit, and the search goes on later."""

    @property
    def reason(self) -> Reason:
        return self.causes[0].reason

    @property
    def every_cause(self) -> tuple[Cause, ...]:
        return *self.causes, *self.others

    def with_hints(self, *hints: QueueingHint) -> "Rejection":
        return self._replace(hints=tuple(dict.fromkeys((*self.hints, *hints))))

    @property
    def headline(self) -> str:
        if self.limits_reached:
            searches = " and ".join(self.limits_reached)
            return f"The search for {searches} reached its limit and will go on. So far: {_listed(self.causes)}."
        return f"{self.lead}: {_listed(self.causes)}."

    @property
    def message(self) -> str:
        return f"{self.headline} On some nodes also: {_listed(self.others)}." if self.others else self.headline

    def outdates(self, earlier: "Rejection") -> bool:
        """Return whether what a user was told has become untrue.

        A shift of emphasis is not worth a write to each pod."""
        told = set(earlier.causes)
        is_other_kind = (self.lead, self.limits_reached) != (earlier.lead, earlier.limits_reached)
        return is_other_kind or told.isdisjoint(self.causes) or not told <= set(self.every_cause)


class Reserving(NamedTuple):
    """The job waits, and room is to be reserved for it."""

    reservation: Reservation
    rejection: Rejection
    displaces: JobKey | None = None
    """The job whose reservation ends to make way for this one."""
    plan: Plan | None = None
    """What the room is reserved for, if this decision has chosen it."""
    moves: tuple[Reservation, ...] = ()
    """The new places of the work that is moved out of the way."""


Decision = Plan | Rejection | Reserving


def rejection_of(decision: Decision) -> Rejection | None:
    return decision.rejection if isinstance(decision, Reserving) else None if isinstance(decision, Plan) else decision


def _listed(causes: tuple[Cause, ...], most: int = 6) -> str:
    return "; ".join(cause.text for cause in causes[:most]) + ("; and more" if len(causes) > most else "")
