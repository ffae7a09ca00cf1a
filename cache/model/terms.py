"""What work says about how long it runs and whether it may be evicted."""

from enum import IntEnum
from typing import NamedTuple

RUN_TIME_ANNOTATION = "rouse.scheduler/run-time"
"""A duration, such as `90m`, within which the work expects to end."""
EVICTABLE_ANNOTATION = "rouse.scheduler/evictable"
"""With `true`, the work may use room that is reserved for another job, and is evicted when that job can start."""


USER_ANNOTATION = "rouse.scheduler/user"
"""Who submitted the work. The webhook writes it."""
CHECKPOINTED_ANNOTATION = "rouse.scheduler/checkpointed-at"
NOTICE_ANNOTATION = "rouse.scheduler/notice"
"""A duration for which the work wants to be warned before it is evicted."""
EVICTION_ANNOTATION = "rouse.scheduler/eviction-at"
"""That warning, on each of its pods: the time at which it will be evicted at the latest."""
HOLD_ANNOTATION = "rouse.scheduler/hold"
"""With `true`, the work does not start."""
RECOVERY_ANNOTATION = "rouse.scheduler/recovery-timeout"


class Lifetime(IntEnum):
    BATCH = 0
    SERVICE = 1
    """Without a run time, it is not expected to end."""
    NODE = 2
    """A daemon or static pod, which lasts as long as its node."""


class Terms(NamedTuple):
    run_time: int | None = None
    """Seconds from its start."""
    evictable: bool = False
    protected: bool = False
    """It is never preempted."""
    preempts: bool = True
    life: Lifetime = Lifetime.BATCH
    user: str = ""
    priority_class: str = ""
    checkpointed_at: int = 0
    """When the work last saved its state, in Unix seconds."""
    notice: int = 0
    recovery_timeout: int | None = None
    held: bool = False


USUAL_TERMS = Terms()


def together(terms: list[Terms]) -> Terms:
    """Return the terms of pods that start and are evicted as one."""
    if len(terms := list(dict.fromkeys(terms))) == 1:
        return terms[0]
    run_times = [each.run_time for each in terms if each.run_time is not None]
    return Terms(
        run_time=max(run_times) if len(run_times) == len(terms) else None,
        evictable=all(each.evictable for each in terms),
        protected=any(each.protected for each in terms),
        preempts=all(each.preempts for each in terms),
        life=max(each.life for each in terms),
        user=max(each.user for each in terms),
        priority_class=max(each.priority_class for each in terms),
        checkpointed_at=max(each.checkpointed_at for each in terms),
        notice=max(each.notice for each in terms),
        recovery_timeout=max(each.recovery_timeout or 0 for each in terms) or None,
        held=any(each.held for each in terms),
    )
