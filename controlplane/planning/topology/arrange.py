"""What `place` and `place_least` do for a job with a layout."""

from collections.abc import Sequence
from dataclasses import replace

from cache.model.decision import Plan, Rejection
from cache.model.hints import Mask, Signal, Topic
from cache.model.job import Job, Need
from cache.state.cluster import ClusterState
from controlplane.planning import explain
from controlplane.planning.bounds import Bound, may_suffice
from controlplane.planning.scores import Placement
from controlplane.planning.topology import ceiling, exhaustive
from controlplane.planning.topology.apart import Distance
from controlplane.planning.topology.domain_capacity import Terrain
from controlplane.planning.topology.greedy import Greedy
from controlplane.planning.topology.ranks import ranked_plan
from controlplane.planning.topology.rejections import Wait
from controlplane.planning.topology.slices import sliced
from controlplane.planning.trial import Trial


def arrange(view: ClusterState, job: Job, placement: Placement, seating: Sequence[Sequence[int]]) -> Plan | Rejection:
    # 1. Refuse a job that would not fit even without its layout.
    needy = job if job.needs else replace(job, needs=(Need(1, tuple(range(len(job.sets)))),))
    bounds = _bounds(view, needy)
    if rejection := explain.out_of_bounds(view, job, bounds):
        # The network decides whether evicting would help.
        shunned = (Distance(view, job.key, part.shunned) for part in job.layout if part.shunned)
        return rejection.waking(Signal(Topic.NETWORK), *(signal for each in shunned for signal in each.wakes))
    divided, origins = sliced(needy)
    terrain = Terrain(view, divided, [bounds[index] for index in origins])
    seats = [view.nodes.names[row] for rows in seating for row in rows]
    with Trial(view, divided, placement) as trial:
        greedy = Greedy(terrain, trial, view.nodes.mask_of(seats) if seats else None)

        # 2. All of its pods, in the tightest domains that take them.
        if all(bound.most == len(bound.pod_set.pods) for bound in bounds) and greedy.everything():
            return ranked_plan(view, job, trial.steps, origins)

        # 3. Else its minimums, and what else fits beside them.
        if greedy.least(may_grow=True) or (ceiling.may_fit(view, needy) and exhaustive.search(terrain, trial)):
            greedy.top_up()
            return ranked_plan(view, job, trial.steps, origins)
        return Wait(terrain).rejection(trial)


def arrange_least(view: ClusterState, job: Job, placement: Placement, preferred: Mask | None) -> Plan | None:
    if not (ceiling.may_fit(view, job) and may_suffice(job, bounds := _bounds(view, job))):
        return None
    divided, origins = sliced(job)
    terrain = Terrain(view, divided, [bounds[index] for index in origins])
    with Trial(view, divided, placement) as trial:
        fits = Greedy(terrain, trial, preferred).least(may_grow=False) or exhaustive.search(terrain, trial)
        return ranked_plan(view, job, trial.steps, origins) if fits else None


def _bounds(view: ClusterState, job: Job) -> list[Bound]:
    """Subgroups that are alike share one."""
    known: dict[object, Bound] = {}
    keys = [(each.shape, each.matches, each.queue, len(each.pods)) for each in job.sets]
    for key, pod_set in zip(keys, job.sets, strict=True):
        if key not in known:
            known[key] = Bound(view, job, pod_set)
    return [known[key] for key in keys]
