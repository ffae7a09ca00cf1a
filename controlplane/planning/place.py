"""Finds nodes for a job's pods, in the room that is free."""

from collections.abc import Sequence
from dataclasses import replace

from cache.model.decision import Plan, Rejection
from cache.model.hints import Mask
from cache.model.job import Job, Need
from cache.state.cluster import ClusterState
from controlplane.planning import explain
from controlplane.planning.bounds import Bound, may_suffice
from controlplane.planning.plain import place_plain
from controlplane.planning.scores import Placement
from controlplane.planning.search import minimums, rearrange
from controlplane.planning.solutions import place_solution
from controlplane.planning.topology.arrange import arrange, arrange_least
from controlplane.planning.trial import Trial

Seating = Sequence[Sequence[int]]
"""For each set, the rows of the seats that are held for its pods."""


def place(view: ClusterState, job: Job, placement: Placement, seating: Seating = ()) -> Plan | Rejection:
    """Places every minimum of the job and as many further pods as fit, or none."""
    # 1. What needs no trial: plain pods that fit, or a reason to wait that takes no look at single nodes.
    if not any(seating) and (plan := place_plain(view, job, placement)):
        return plan
    if rejection := explain.too_little_free(view, job):
        return rejection
    if view.budget.solution and (plan := place_solution(view, job, view.budget.solution)):
        return plan
    if job.layout:
        return arrange(view, job, placement, seating)
    with Trial(view, job, placement) as trial:
        # 2. Refuse a gang that plainly cannot fit, before placing any of it.
        bounds = _bounds(view, job) if job.needs else []
        if bounds and (rejection := explain.out_of_bounds(view, job, bounds)):
            return rejection

        # 3. Place everything greedily: on its seats, and then the sets with the least choice first.
        _take_seats(trial, seating)
        order = _least_choice_first(job, bounds)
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
            return explain.no_arrangement(trial, bounds, missing)
        _fill_all(trial, order)
        return trial.plan()


def place_least(view: ClusterState, job: Job, placement: Placement, preferred: Mask | None = None) -> Plan | None:
    """Places the minimums alone, or else one pod. It explains no failure, and so is quick to repeat."""
    if explain.too_little_free(view, job):
        return None
    if view.budget.solution:
        return place_solution(view, job, view.budget.solution)
    job = job if job.needs else replace(job, needs=(Need(1, tuple(range(len(job.sets)))),))
    if job.layout:
        return arrange_least(view, job, placement, preferred)
    bounds = _bounds(view, job)
    if not may_suffice(job, bounds):
        return None
    order = _least_choice_first(job, bounds)
    with Trial(view, job, placement) as trial:
        fits = minimums(trial, order, preferred, or_elsewhere=True) or rearrange(trial, order, bounds)
        return trial.plan() if fits else None


def _bounds(view: ClusterState, job: Job) -> list[Bound]:
    return [Bound(view, job, pod_set) for pod_set in job.sets]


def _least_choice_first(job: Job, bounds: list[Bound]) -> list[int]:
    return sorted(range(len(job.sets)), key=lambda index: bounds[index].room if bounds else 0)


def _take_seats(trial: Trial, seating: Seating) -> None:
    for index, rows in enumerate(seating):
        for row in rows:
            if trial.fits(index, row):
                trial.put(index, row)


def _fill_all(trial: Trial, order: list[int]) -> None:
    for index in order:
        trial.fill(index, len(trial.job.sets[index].pods))
