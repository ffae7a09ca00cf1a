"""What work says about how long it runs and whether it may be evicted."""

from enum import IntEnum
from typing import NamedTuple

RUN_TIME_ANNOTATION = "rouse.scheduler/run-time"
"""A duration, such as `90m`, within which the work expects to end."""
EVICTABLE_ANNOTATION = "rouse.scheduler/evictable"
"""With `true`, the work may use room that is reserved for another job, and is evicted when that job can start."""


class Lifetime(IntEnum):
    BATCH = 0
    SERVICE = 1
    """Without a run time, it is not expected to end."""
    NODE = 2
    """A daemon or static pod, which lasts as long as its node."""


class Terms(NamedTuple):
    run_time: int | None = None
    """Seconds from its start."""
    yields: bool = False
    protected: bool = False
    """It is never preempted."""
    preempts: bool = True
    life: Lifetime = Lifetime.BATCH


USUAL_TERMS = Terms()
