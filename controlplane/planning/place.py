"""Finds nodes for a job's pods, in the room that is free."""

from collections.abc import Sequence

from cache.model.decision import Plan, Rejection
from cache.model.hints import Mask
from cache.model.job import Job
from cache.state.cluster import ClusterState
from controlplane.planning import explain
from controlplane.planning.bounds import Bound, may_suffice, with_minimums
from controlplane.planning.plain import place_plain
from controlplane.planning.scores import Placement
from controlplane.planning.search import minimums, rearrange
from controlplane.planning.solutions import place_solution
from controlplane.planning.topology.arrange import arrange, arrange_least
from controlplane.planning.trial import Trial

AssignedRows = Sequence[Sequence[int]]
"""For each set, the rows of the node assignments that are reserved for its pods."""


def place(state: ClusterState, job: Job, placement: Placement, assigned_rows: AssignedRows = ()) -> Plan | Rejection:
    """Place every minimum of the job and as many further pods as fit, or none."""
    # 1. What needs no trial: plain pods that fit, or a reason to wait that takes no look at single nodes.
    if not any(assigned_rows) and (plan := place_plain(state, job, placement)):
        return plan
    if rejection := explain.too_little_free(state, job):
        return rejection
    if state.search_budget.solution and (plan := place_solution(state, job, state.search_budget.solution)):
        return plan
    if job.layout:
        return arrange(state, job, placement, assigned_rows)
    with Trial(state, job, placement) as trial:
        # 2. Refuse a gang that plainly cannot fit, before placing any of it.
        bounds = _bounds(state, job) if job.minimums else []
        if bounds and (rejection := explain.out_of_bounds(state, job, bounds)):
            return rejection

        # 3. Place everything greedily: on its assignments, and then the sets with the least choice first.
        _take_assigned_nodes(trial, assigned_rows)
        order = _least_choice_first(job, bounds)
        _fill_all(trial, order)
        if trial.succeeded:
            return trial.plan()
        if not job.minimums:
            rejection = explain.out_of_bounds(state, job, _bounds(state, job))
            assert rejection
            return rejection

        # 4. Search for the minimums alone, then add what else fits.
        missing = max(trial.shortfalls())
        trial.undo()
        if not (may_suffice(job, bounds) and rearrange(trial, order, bounds)):
            return explain.no_arrangement(trial, bounds, missing)
        _fill_all(trial, order)
        return trial.plan()


def place_least(state: ClusterState, job: Job, placement: Placement, preferred: Mask | None = None) -> Plan | None:
    """Place only the minimums, or one pod if the job has none. A failure is not explained, so this is quick."""
    if explain.too_little_free(state, job):
        return None
    if state.search_budget.solution:
        return place_solution(state, job, state.search_budget.solution)
    job = with_minimums(job)
    if job.layout:
        return arrange_least(state, job, placement, preferred)
    bounds = _bounds(state, job)
    if not may_suffice(job, bounds):
        return None
    order = _least_choice_first(job, bounds)
    with Trial(state, job, placement) as trial:
        fits = minimums(trial, order, preferred, or_elsewhere=True) or rearrange(trial, order, bounds)
        return trial.plan() if fits else None


def _bounds(state: ClusterState, job: Job) -> list[Bound]:
    return [Bound(state, job, pod_set) for pod_set in job.sets]


def _least_choice_first(job: Job, bounds: list[Bound]) -> list[int]:
    return sorted(range(len(job.sets)), key=lambda index: bounds[index].room if bounds else 0)


def _take_assigned_nodes(trial: Trial, assigned_rows: AssignedRows) -> None:
    for index, rows in enumerate(assigned_rows):
        for row in rows:
            if trial.fits(index, row):
                trial.put(index, row)


def _fill_all(trial: Trial, order: list[int]) -> None:
    for index in order:
        trial.fill(index, len(trial.job.sets[index].pods))
