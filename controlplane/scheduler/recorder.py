"""What the engine tells whoever keeps the jobs' timelines. This one keeps none."""

from cache.backlog.backlog import Line
from cache.model.decision import Verdict
from cache.model.gang import JobKey
from cache.model.job import Job


class Witness:
    def reviewed(self, key: JobKey, job: Job | None) -> None:
        """Something under this key has changed, and the backlog has followed."""

    def tried(self, line: Line, job: Job, verdict: Verdict) -> None:
        """Before anything is done about the verdict."""

    def parked(self, line: Line, job: Job) -> None:
        """`job` is the one that was tried."""

    def deferred(self, key: JobKey, cause: str) -> None:
        """It is set aside for a while."""
