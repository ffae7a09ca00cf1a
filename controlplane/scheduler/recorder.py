"""What the engine tells whoever keeps the jobs' timelines. This one keeps none."""

from cache.backlog.equivalence_class import EquivalenceClass
from cache.model.decision import Decision
from cache.model.gang import JobKey
from cache.model.job import Job


class Recorder:
    def reviewed(self, key: JobKey, job: Job | None) -> None:
        """Something under this key has changed, and the backlog has followed."""

    def tried(self, eq_class: EquivalenceClass, job: Job, decision: Decision) -> None:
        """Record a decision, before anything is done about it."""

    def parked(self, eq_class: EquivalenceClass, job: Job) -> None:
        """`job` is the one that was tried."""

    def deferred(self, key: JobKey, cause: str) -> None:
        """Record that the job is set aside for a while."""
