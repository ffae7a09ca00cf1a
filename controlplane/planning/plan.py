"""The planner's one entry point."""

from cache.model.job import Job
from cache.model.verdict import Plan, Rejection
from cache.view.view import View
from controlplane.planning import explain
from controlplane.planning.bounds import Bound
from controlplane.planning.scores import Placement
from controlplane.planning.search import rearrange
from controlplane.planning.trial import Trial


def plan(view: View, job: Job, placement: Placement = "binpack") -> Plan | Rejection:
    """Places every minimum of the job and as many further pods as fit, or none."""
    # 1. Reasons to wait that need no look at single nodes.
    if rejection := job.obstacle or explain.too_little_free(view, job):
        return rejection
    with Trial(view, job, placement) as trial:
        # 2. Refuse a gang that plainly cannot fit, before placing any of it.
        bounds = _bounds(view, job) if job.needs else []
        if bounds and (rejection := explain.out_of_bounds(view, job, bounds)):
            return rejection

        # 3. Place everything greedily, the sets with the least choice first.
        order = sorted(range(len(job.sets)), key=lambda index: bounds[index].room if bounds else 0)
        _fill_all(trial, order)
        if trial.succeeded:
            return trial.plan()
        if not job.needs:
            rejection = explain.out_of_bounds(view, job, _bounds(view, job))
            assert rejection
            return rejection

        # 4. Search for the minimums alone, then add what else fits.
        missing = max(trial.shortfalls())
        trial.undo()
        if not rearrange(trial, order, bounds):
            return explain.no_arrangement(bounds, trial.obstacles, missing)
        _fill_all(trial, order)
        return trial.plan()


def _bounds(view: View, job: Job) -> list[Bound]:
    return [Bound(view, job, pod_set) for pod_set in job.sets]


def _fill_all(trial: Trial, order: list[int]) -> None:
    for index in order:
        trial.fill(index, len(trial.job.sets[index].pods))
