"""The job is the unit of scheduling. A lone pod is a job of one."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

from cache.model.amendment import Amendment
from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.queue import LARGE, Limit, QueueId
from cache.model.resources import Resources
from cache.model.run_time import UNKNOWN, RunTime
from cache.model.shape import PodQuery, Shape
from cache.model.terms import USUAL_TERMS, Terms
from cache.model.topology import Part
from cache.model.workload import Workload

_RUN_TIME_STEP = 1.1
_DELAY_FOR_A_SECOND, _NEVER_DELAYED = 100, 30
_LONGEST_DELAYS = 36 * 3600, 12 * 3600
"""The most seconds by which the turn of a tiny job, and of one that fills its queue, is put off."""


class Repeated(Sequence[Pod]):
    """The pods of a template, of which a workload may ask for any number."""

    def __init__(self, pod: Pod, size: int) -> None:
        self.pod, self._size = pod, size

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, index: int) -> Pod: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Pod]: ...
    def __getitem__(self, index: int | slice) -> Pod | Sequence[Pod]:
        chosen = range(self._size)[index]
        return self.pod if isinstance(chosen, int) else Repeated(self.pod, len(chosen))


class PodSet(NamedTuple):
    """Waiting pods that are interchangeable."""

    shape: Shape
    matches: frozenset[PodQuery]
    pods: Sequence[Pod]
    queue: QueueId = ""
    admitted_as: str = ""
    """Names the node assignments that an admitted workload keeps for them."""
    limits: tuple[Limit, ...] = ()

    @property
    def sample(self) -> Pod:
        """A workload's set has a template even when it asks for no pods."""
        return self.pods.pod if isinstance(self.pods, Repeated) else self.pods[0]


class MinMembers(NamedTuple):
    """At least `pods` pods of the sets with these indexes must be placed, or none of the job is."""

    pods: int
    sets: tuple[int, ...]


@dataclass(slots=True, eq=False)
class Job:
    """Only `reserve_from` changes once the state has given it out. Being frozen would treble the cost of making one."""

    key: JobKey
    shard: str
    priority: int
    created: int
    arrival: int
    sets: tuple[PodSet, ...]
    minimums: tuple[MinMembers, ...] = ()
    """With none, each pod may start on its own."""
    min_free: Resources = ()
    half_started: bool = False
    enqueued: bool = False
    """Whether its group was admitted before these pods came."""
    min_resources: Resources = ()
    """The quota that must be free for its PodGroup to start, though its first pods may need less."""
    kept_quota: str = ""
    """The uid under which its PodGroup keeps the rest of its `minResources`, which its pods may use."""
    share: float = 0
    """In a queue with fair sharing: the largest part of any resource of the cluster that its gang has already."""
    running: bool = False
    """Whether these are only further pods of a gang that has started."""
    obstacle: Rejection | None = None
    """A reason to wait that does not depend on the nodes."""
    queue: QueueId = ""
    tenant: str = ""
    weight: float = 1
    """Of its tenant."""
    pod_priority: int = 0
    """What counts against pods that are in no queue."""
    terms: Terms = USUAL_TERMS
    expected: RunTime = UNKNOWN
    delay: int = 0
    """Seconds by which its turn is put off, so that jobs which are expected to be short go first."""
    may_overtake: bool = False
    """Whether its learned run time may put it ahead of older jobs."""
    is_large: bool = False
    """Whether it may overtake, and is sure to be charged as one of its queue's large jobs."""
    reserve_from: float = 0
    """When a reservation will be worth its idle capacity. The planner notes it here, once it has worked it out."""
    workload: Workload | None = None
    """Of a job that is admitted before its pods exist. Each set is then one of its templates."""
    amendment: Amendment | None = None
    """Of a workload that runs. Its templates then have only the pods that are missing."""
    recovers: bool = False
    """Whether it has lost a node. It then goes ahead of all waiting work of no higher priority."""
    mover: str = ""
    """If a new place is reserved for it: the uid of its workload, or of its pods' controller."""
    limit: int | None = None
    """Its stated run time, while a booking makes that matter."""
    reserved: bool = False
    """Whether room is reserved for it."""
    layout: tuple[Part, ...] = ()
    """No set is in two of them. The others may go anywhere."""

    @property
    def pods(self) -> list[Pod]:
        return [] if self.workload else [pod for pod_set in self.sets for pod in pod_set.pods]

    @property
    def namespace(self) -> str:
        return self.workload.namespace if self.workload else self.sets[0].sample.namespace

    @property
    def user(self) -> str:
        """Whom its queue shares among. Work in no queue has none."""
        return self.terms.user if self.queue else ""

    @property
    def repairs(self) -> bool:
        """Whether it needs only nodes, for pods whose quota it has."""
        return self.amendment is not None and self.amendment.repairs

    @property
    def title(self) -> str:
        """What to call it in messages and logs."""
        if self.workload:
            return f"{self.workload.subject} {self.namespace}/{self.workload.name}"
        return (
            f"pod {self.namespace}/{self.sets[0].sample.name}" if isinstance(self.key, str) else f"gang {self.key[0]}"
        )

    @property
    def seniority(self) -> tuple[int, int, int]:
        """Lower is better."""
        return -self.priority, self.created, self.arrival

    @property
    def turn(self) -> tuple[int, int, int]:
        """Its place in the order, and among reservations. Lower is better."""
        return -self.priority, 0 if self.recovers else self.created + self.delay, self.arrival

    @property
    def run_time(self) -> float:
        """What backfill goes by, rounded up by a tenth at most so that jobs which differ a little share a decision."""
        seconds = self.expected.least_gap if self.may_overtake else self.expected.safe_gap
        return math.inf if seconds is None else _RUN_TIME_STEP ** math.ceil(math.log(max(seconds, 1), _RUN_TIME_STEP))

    def expect(
        self, run_time: RunTime, *, keeps_its_turn: bool, part_of: Callable[[Iterable[tuple[str, int]]], float]
    ) -> None:
        """Note the job's run time, and put off its turn by that. `part_of` measures resources against its queue.

        The larger a job is, the longer it must wait for its room to drain, and so the less it is put off."""
        self.expected, self.may_overtake = run_time, not keeps_its_turn
        if run_time.is_own and not (keeps_its_turn or self.half_started or self.running or self.recovers):
            part, (of_tiny, of_whole) = min(1, part_of(self.total(self.sets).items())), _LONGEST_DELAYS
            longest = of_tiny - part * (of_tiny - of_whole)
            self.delay = int(min(_DELAY_FOR_A_SECOND * max(0, run_time.typical - _NEVER_DELAYED), longest))
            if part > LARGE and self.workload and not self.workload.resizes:
                self.is_large = all(each.minimum >= each.size for each in self.workload.templates)

    def total(self, sets: Sequence[PodSet]) -> dict[str, int]:
        """Roughly what a start needs: all pods of these sets, or one of each if any may start alone."""
        total: dict[str, int] = {}
        for pod_set in sets:
            for name, amount in pod_set.shape.requests:
                total[name] = total.get(name, 0) + amount * (len(pod_set.pods) if self.minimums else 1)
        return total

    @property
    def signature(self) -> Hashable:
        """Jobs with equal signatures get the same decision, except that the older may get a better one."""
        if self.obstacle:
            return self.obstacle
        sets = tuple([(each.shape, each.matches, len(each.pods), *each[3:]) for each in self.sets])
        rights = self.priority, self.pod_priority, self.terms.preempts, self.terms.evictable, self.run_time
        kind = self.workload and (
            self.workload.subject,
            *((t.name, t.pod.ours, t.layout) for t in self.workload.templates),
        )
        wants = sets, self.minimums, self.min_free, self.layout, self.min_resources, self.kept_quota
        is_unique = self.reserved or self.recovers or self.amendment is not None
        standing = self.tenant, self.user, self.running, self.is_large
        return wants, rights, standing, kind, self.limit, self.mover, is_unique and self.key


def refusal(problem: str) -> Rejection:
    return Rejection("Cannot be scheduled as written", (Cause(Reason.INVALID, problem),))
