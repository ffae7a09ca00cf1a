"""Which job goes first."""

from cache.backlog.backlog import Rank
from cache.model.job import Job


def rank(job: Job) -> Rank:
    """A gang that holds room for some of its members goes ahead of everything, then priority, then age."""
    return (not job.half_started, -job.priority, job.created, job.arrival)
