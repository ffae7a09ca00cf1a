"""The interface through which the engine reports what happens to jobs. This base class records nothing."""

from cache.backlog.equivalence_class import EquivalenceClass
from cache.model.decision import Decision
from cache.model.gang import JobKey
from cache.model.job import Job


class Recorder:
    def reviewed(self, key: JobKey, job: Job | None) -> None:
        """Record that the job under this key has changed or gone, once the backlog has followed."""

    def tried(self, eq_class: EquivalenceClass, job: Job, decision: Decision) -> None:
        """Record a decision, before anything is done about it."""

    def parked(self, eq_class: EquivalenceClass, job: Job) -> None:
        """Record that the class was parked after this job of it was tried."""

    def deferred(self, key: JobKey, cause: str) -> None:
        """Record that the job is set aside for a while."""
