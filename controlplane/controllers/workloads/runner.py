"""What runs on a Workload's quota, as the life cycle sees it: a job with a switch, or gated pods."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from cache.model.workload import Admission
from controlplane.controllers.workloads.draft import Draft
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.places import Places
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.steps import Belief, Notice, Step
from controlplane.kube.writers.events import Regarding
from watchers.api.protocol import Object
from watchers.workloads.progress import Outcome


class Desk(NamedTuple):
    """What one decision has to hand."""

    facts: Facts
    now: float
    wake_at: Callable[[float], None]
    complain: Callable[[Notice], None]
    """The same complaint is made only once."""
    places: Callable[[Record, str], Places | None] = lambda *_: None
    """Of a pod set on a topology flavor."""


class Runner(Protocol):
    @property
    def regarding(self) -> Regarding: ...

    @property
    def prebuilt(self) -> bool:
        """Whether somebody else writes its Workload."""

    @property
    def leaving(self) -> bool: ...

    @property
    def outcome(self) -> Outcome | None: ...

    @property
    def active(self) -> bool:
        """Whether it is switched on, or still has pods that use its quota."""

    @property
    def ready(self) -> bool: ...

    @property
    def reclaimable(self) -> dict[str, int]: ...

    @property
    def beliefs(self) -> list[Belief]:
        """What must be so before its quota is given up."""

    @property
    def draft(self) -> Draft | None:
        """None while it has nothing to ask for."""

    def owners(self) -> list[Object]:
        """The owner references that its Workload needs."""

    def unlisted(self, record: Record) -> bool:
        """Whether the Workload lacks one of those."""

    def outgrown(self, record: Record) -> bool:
        """Whether it needs something else than the quota was reserved for."""

    def start(self, record: Record, admission: Admission) -> Step | None:
        """Raises ConflictError."""

    def stop(self, reason: str, message: str) -> Step | None: ...

    def tidy(self) -> Step | None:
        """What can wait until it is neither starting nor stopping."""
