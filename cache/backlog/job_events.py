"""What can happen to a job on its way to a start."""

from enum import StrEnum
from typing import NamedTuple


class JobEvent(StrEnum):
    CREATED = "created"
    REJECTED = "rejected"
    PASSED = "passed"
    """Its class was woken, and its turn did not come."""
    WOKEN = "woken"
    HELD = "held"
    PLANNED = "planned"
    ABORTED = "aborted"
    DEFERRED = "deferred"
    """Set aside after an error."""
    RESERVED = "reserved"
    """It has quota, and waits for its admission checks."""
    ADMITTED = "admitted"
    BOUND = "bound"
    PREEMPTED = "preempted"
    EVICTED = "evicted"
    RELEASED = "released"
    REMOVED = "removed"
    OMITTED = "omitted"


class Moment(NamedTuple):
    time: float
    """Unix seconds."""
    event: JobEvent
    detail: str = ""
    reason: str = ""
    """The code of the reason for a rejection or a preemption."""
