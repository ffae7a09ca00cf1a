"""The job is the unit of scheduling. A lone pod is a job of one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.resources import Resources
from cache.model.shape import PodQuery, Shape
from cache.model.verdict import Cause, Reason, Rejection


class PodSet(NamedTuple):
    """Waiting pods that are interchangeable."""

    shape: Shape
    matches: frozenset[PodQuery]
    pods: Sequence[Pod]


class Need(NamedTuple):
    """At least `pods` pods of the sets with these indexes must be placed, or none of the job is."""

    pods: int
    sets: tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    key: JobKey
    shard: str
    priority: int
    created: int
    arrival: int
    sets: tuple[PodSet, ...]
    needs: tuple[Need, ...] = ()
    """With no needs, each pod may start on its own."""
    min_free: Resources = ()
    half_started: bool = False
    obstacle: Rejection | None = None
    """A reason to wait that does not depend on the nodes."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for pod_set in self.sets for pod in pod_set.pods]

    @property
    def signature(self) -> Hashable:
        """Jobs with equal signatures get the same verdict."""
        if self.obstacle:
            return self.obstacle
        sets = tuple((pod_set.shape, pod_set.matches, len(pod_set.pods)) for pod_set in self.sets)
        return sets, self.needs, self.min_free


def refusal(problem: str) -> Rejection:
    return Rejection("Cannot be scheduled as written", (Cause(Reason.INVALID, problem),))


def lone_job(pod: Pod) -> Job:
    sets = (PodSet(pod.shape, pod.matches, (pod,)),)
    obstacle = refusal(pod.problem) if pod.problem else None
    return Job(pod.uid, pod.namespace, pod.priority, pod.created, pod.arrival, sets, obstacle=obstacle)
