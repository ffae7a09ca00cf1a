"""The interface to what runs on a Workload's quota: a job with a suspend field, or gated pods."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from cache.model.workload import Admission
from controlplane.controllers.workloads.draft import Draft
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.places import Places
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.steps import Event, Precondition, Step
from controlplane.kube.writers.events import Regarding
from watchers.api.protocol import Object
from watchers.workloads.members import QueuedObject
from watchers.workloads.progress import Outcome


class StepInputs(NamedTuple):
    """The inputs and callbacks of one reconciliation."""

    facts: Facts
    now: float
    wake_at: Callable[[float], None]
    complain: Callable[[Event], None]
    """Posts a warning, unless it repeats the last one on that object."""
    places: Callable[[Record, str], Places | None] = lambda *_: None
    """Returns the domains of a pod set on a topology flavor."""
    made_by: Callable[[str], Iterable[QueuedObject]] = lambda _: ()
    """Yields the jobs and pods that the job of this uid has made, directly or not."""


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
        """Whether the job is unsuspended, or still has pods that use its quota."""

    @property
    def ready(self) -> bool: ...

    @property
    def reclaimable(self) -> dict[str, int]: ...

    @property
    def preconditions(self) -> list[Precondition]:
        """What the API server must confirm before the quota is released."""

    @property
    def draft(self) -> Draft | None:
        """The Workload that the job needs, or None while it has nothing to ask for."""

    def sizes(self, record: Record, pods: Counter[str]) -> dict[str, int] | None:
        """Return the size that each pod set is to have, if the job may be resized. `pods` are those that exist."""

    def owners(self) -> list[Object]:
        """Return the owner references that its Workload needs."""

    def unlisted(self, record: Record) -> bool:
        """Return whether the Workload lacks one of those references."""

    def outgrown(self, record: Record) -> bool:
        """Return whether the job now needs something other than what its quota was reserved for."""

    def start(self, record: Record, admission: Admission) -> Step | None:
        """Return the step that starts the job. Raise ConflictError if it cannot start under this admission."""

    def stop(self, reason: str, message: str) -> Step | None: ...

    def tidy(self) -> Step | None:
        """Return a clean-up step, for when the job is neither starting nor stopping."""
