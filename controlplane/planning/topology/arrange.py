"""Implements `place` and `place_least` for a job with a layout."""

from collections.abc import Sequence

from cache.model.decision import Plan, Rejection
from cache.model.hints import Mask, Signal, Topic
from cache.model.job import Job
from cache.state.cluster import ClusterState
from controlplane.planning import explain
from controlplane.planning.bounds import Bound, may_suffice, with_minimums
from controlplane.planning.scores import Placement
from controlplane.planning.topology import exhaustive, precheck
from controlplane.planning.topology.anti_affinity import GroupAntiAffinity
from controlplane.planning.topology.domain_capacity import DomainCapacity
from controlplane.planning.topology.greedy import Greedy
from controlplane.planning.topology.ranks import ranked_plan
from controlplane.planning.topology.rejections import LayoutDiagnosis
from controlplane.planning.topology.slices import sliced
from controlplane.planning.trial import Trial


def arrange(
    state: ClusterState, job: Job, placement: Placement, assigned_rows: Sequence[Sequence[int]]
) -> Plan | Rejection:
    # 1. Refuse a job that would not fit even without its layout.
    gang = with_minimums(job)
    bounds = _bounds(state, gang)
    if rejection := explain.out_of_bounds(state, job, bounds):
        # The network decides whether evicting would help.
        shunned = (GroupAntiAffinity(state, job.key, part.shunned) for part in job.layout if part.shunned)
        return rejection.with_hints(Signal(Topic.NETWORK), *(signal for each in shunned for signal in each.hints))
    divided, origins = sliced(gang)
    capacity = DomainCapacity(state, divided, [bounds[index] for index in origins])
    assigned = [state.nodes.names[row] for rows in assigned_rows for row in rows]
    with Trial(state, divided, placement) as trial:
        greedy = Greedy(capacity, trial, state.nodes.mask_of(assigned) if assigned else None)

        # 2. Place all pods, in the tightest domains that take them.
        if all(bound.most == len(bound.pod_set.pods) for bound in bounds) and greedy.everything():
            return ranked_plan(state, job, trial.steps, origins)

        # 3. Else place the minimums, and what else fits beside them.
        if greedy.least(may_grow=True) or (precheck.may_fit(state, gang) and exhaustive.search(capacity, trial)):
            greedy.top_up()
            return ranked_plan(state, job, trial.steps, origins)
        return LayoutDiagnosis(capacity).rejection(trial)


def arrange_least(state: ClusterState, job: Job, placement: Placement, preferred: Mask | None) -> Plan | None:
    if not (precheck.may_fit(state, job) and may_suffice(job, bounds := _bounds(state, job))):
        return None
    divided, origins = sliced(job)
    capacity = DomainCapacity(state, divided, [bounds[index] for index in origins])
    with Trial(state, divided, placement) as trial:
        fits = Greedy(capacity, trial, preferred).least(may_grow=False) or exhaustive.search(capacity, trial)
        return ranked_plan(state, job, trial.steps, origins) if fits else None


def _bounds(state: ClusterState, job: Job) -> list[Bound]:
    """Return a bound for each pod set. Subgroups that are alike share one."""
    known: dict[object, Bound] = {}
    keys = [(each.shape, each.matches, each.queue, len(each.pods)) for each in job.sets]
    for key, pod_set in zip(keys, job.sets, strict=True):
        if key not in known:
            known[key] = Bound(state, job, pod_set)
    return [known[key] for key in keys]
