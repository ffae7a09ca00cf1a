"""Waiting jobs that are alike, and so are evaluated, parked and woken as one."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from cache.backlog.job_events import Moment
from cache.backlog.tournament import Rank
from cache.heap import KeyedHeap
from cache.model.decision import Rejection
from cache.model.gang import JobKey
from cache.model.job import Job
from cache.model.queue import QueueId
from cache.state.counts import bump


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    signature: Hashable
    own: bool
    """Whether its jobs are in this replica's shards."""
    jobs: dict[JobKey, Job] = field(default_factory=dict)
    parked: bool = False
    overdue: bool = False
    """The watchdog has fired and no queueing hint holds. The class stays parked until its turn, in case one does."""
    told: Rejection | None = None
    """The rejection that its jobs are told. It outlasts a wake, and a later one that means the same."""
    untold: dict[JobKey, None] = field(default_factory=dict)
    queue: QueueId = ""
    stands_aside: bool = False
    """Whether other jobs of a strict queue may pass it, since it waits for a reason of its own."""
    rest: float = 0
    """Seconds between two tests of its paced hints."""
    rests_until: float = 0
    queues: dict[QueueId, int] = field(default_factory=dict)
    """How many of its jobs are in each. Jobs of several queues may share an obstacle."""
    rejection: Rejection | None = None
    """The latest, while it is parked."""
    search_rounds: int = 0
    """How many rounds of longer searches it has had."""
    search_after: float = 0
    """When it may have the next."""
    parks: int = 0
    wakes: int = 0
    woken_by: str = ""
    is_barred: bool = False
    """Whether its queue, at the last try, could not have started it even with nothing running."""
    rejections: tuple[tuple[int, Moment], ...] = ()
    """The last few that its jobs were told, each with the value of `parks` at which it was told."""
    newly_told: Collection[JobKey] = ()
    """The jobs to which its last rejection was news."""
    _order: KeyedHeap[JobKey, Rank] = field(default_factory=KeyedHeap)
    _head: tuple[Rank, Job] | None = None

    def put(self, job: Job, rank: Rank) -> bool:
        """Add or replace a job. Return whether the class's head has changed."""
        if former := self.jobs.get(job.key):
            bump(self.queues, former.queue, -1)
        bump(self.queues, job.queue, 1)
        self.jobs[job.key] = job
        self._order.put(job.key, rank)
        if changes := self._head is None or former is self._head[1] or rank < self._head[0]:
            self._find_head()
        return changes

    def drop(self, key: JobKey) -> bool:
        """Remove a job. Return whether the class's head has changed."""
        job = self.jobs.pop(key)
        bump(self.queues, job.queue, -1)
        self._order.discard(key)
        self.untold.pop(key, None)
        if changes := job is self.head()[1]:
            self._find_head()
        return changes

    def rejections_since(self, parks: int) -> list[Moment]:
        """Return the rejections that have been in force since the class had been parked `parks` times."""
        in_force = [moment for number, moment in self.rejections if number <= parks + 1]
        return in_force[-1:] + [moment for number, moment in self.rejections if number > parks + 1]

    def head(self) -> tuple[Rank, Job]:
        assert self._head
        return self._head

    def _find_head(self) -> None:
        first = self._order.first()
        self._head = first and (first[0], self.jobs[first[1]])
