"""A Booking keeps nodes for one queue, or for nobody, during a window of time."""

import math
from typing import NamedTuple

from cache.model.queue import QueueId
from cache.model.resources import Resources
from cache.model.selectors import Selector


class Booking(NamedTuple):
    name: str
    created: int = 0
    start: int = 0
    """Unix seconds, as is the end."""
    end: int = 0
    selector: Selector = ()
    resources: Resources = ()
    """With none, it books every node that the selector matches."""
    queue: QueueId = ""
    """Empty for maintenance."""
    evicts: bool = True
    stored_nodes: tuple[str, ...] = ()
    """The nodes that its status lists, by which replicas agree."""
    problem: str = ""
    """Why it books nothing: names the field and the cause."""

    def is_active(self, now: float) -> bool:
        return self.start <= now < self.end

    def overlaps(self, other: "Booking") -> bool:
        return self.start < other.end and other.start < self.end

    def allows(self, queue: QueueId, now: float, run_time: float | None, *, evictable: bool) -> bool:
        """Return whether work may start on its nodes now. Only a stated run time counts, since overrunning is fatal."""
        if now >= self.end or (self.queue and queue == self.queue):
            return True
        return now < self.start and ((evictable and self.evicts) or now + (run_time or math.inf) <= self.start)
