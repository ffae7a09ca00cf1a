"""The optional kinds that cannot be listed, and the jobs that wait for them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from cache.model.decision import Cause, Reason, Rejection
from cache.model.job import Job
from cache.model.workload import Subject


class UnreadableKind(NamedTuple):
    message: str
    """The cause, and how to mend it."""
    concerns: Callable[[Job], bool]
    """Whether a decision about the job could be wrong without the kind."""
    stops_preemption: bool = False
    """Whether the kind tells which gang or queue running pods belong to, and so who may be evicted."""
    subject: Subject | None = None
    """The subject of the assumed reservations that are written to this kind."""
    job_kinds: tuple[str, ...] = ()
    """The kinds of job, such as JobSet, whose Workloads cannot be tended without it."""


class Unreadable:
    def __init__(self, review_jobs: Callable[[], None]) -> None:
        self.kinds: Mapping[str, UnreadableKind] = {}
        self.on_change = [review_jobs]

    def put(self, kinds: Mapping[str, UnreadableKind]) -> None:
        self.kinds = kinds
        for callback in self.on_change:
            callback()

    def hides(self, subject: Subject) -> bool:
        return any(each.subject is subject for each in self.kinds.values())

    def hides_job(self, job_kinds: Collection[str]) -> str:
        """Return why a Workload with owners of these kinds must be left as it is, or the empty string."""
        hiding = (
            each.message
            for each in self.kinds.values()
            if each.subject is Subject.WORKLOAD or any(kind in each.job_kinds for kind in job_kinds)
        )
        return next(hiding, "")

    def restrict(self, job: Job) -> Job:
        """Return the job with an obstacle if it depends on an unreadable kind, or else with only the safe rights."""
        if causes := tuple(
            Cause(Reason.UNREADABLE, each.message) for each in self.kinds.values() if each.concerns(job)
        ):
            return replace(job, obstacle=Rejection("Waiting for objects that cannot be read", causes))
        if any(each.stops_preemption for each in self.kinds.values()):
            return replace(job, terms=job.terms._replace(preempts=False))
        return job
