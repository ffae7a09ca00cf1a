"""When a large job goes ahead of its queue's other jobs.

Draining a queue idles it for hours. A large job that happens to fit saves one drain, so it starts before smaller jobs
break up the room. So that those get their turn, this holds only while large jobs have had a limited share lately."""

import math

from cache.model.job import Job
from cache.model.queue import LARGE_JOBS
from cache.state.cluster import ClusterState

_SHARE = 0.5


def goes_first_from(state: ClusterState, job: Job) -> float:
    """Return the time from which the job goes first, if no large job runs until then."""
    half_life = state.history.half_life
    if not (job.is_large and half_life and (account := state.queues.accounts.get(job.queue))):
        return math.inf
    seconds = account.largest_part(state.history.consumed(job.queue, LARGE_JOBS, state.now).items())
    share = seconds * math.log(2) / half_life
    return state.now + half_life * math.log2(max(1, share / _SHARE))


def goes_first(state: ClusterState, job: Job) -> bool:
    return job.is_large and goes_first_from(state, job) <= state.now
