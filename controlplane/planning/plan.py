"""The planner's one entry point."""

from cache.model.decision import Holding, Plan, Rejection, Verdict
from cache.model.hints import Signal, Topic
from cache.model.job import Job
from cache.model.search import Solution
from cache.state.cluster import ClusterState
from controlplane.planning import quotas
from controlplane.planning.attempt import Attempt
from controlplane.planning.plain import place_plain
from controlplane.planning.policy import Policy

_DEFAULTS = Policy()


def plan(
    view: ClusterState,
    job: Job,
    policy: Policy = _DEFAULTS,
    *,
    may_hold: bool = True,
    scale: int = 1,
    solution: Solution | None = None,
) -> Verdict:
    """Decide a job's quota, nodes and victims together, as of `view.now`, and leave the state as it was.

    Without `may_hold` the job gets only what is free. The searches have `scale` times their usual limits, or try
    nothing but the `solution` that a longer search has found.
    """
    if job.obstacle:
        return job.obstacle
    has_one_option = not (job.queue or job.workload or view.reservations.by_job)
    if has_one_option and (placed := place_plain(view, job, policy.placement)):
        return placed
    view.budget.renew(scale, solution)
    try:
        verdict = quotas.barrier(view, job) or _decide(view, job, policy, may_hold)
        limits_reached = tuple(sorted(view.budget.reached))
    finally:
        view.budget.renew()
    if isinstance(verdict, Plan):
        return verdict
    rejection = verdict.rejection if isinstance(verdict, Holding) else verdict
    if job.queue:
        rejection = rejection.waking(*(Signal(Topic.QUEUE, queue) for queue in quotas.queues_of(job)))
    if limits_reached and not (isinstance(verdict, Holding) and verdict.hold.victims):
        rejection = rejection._replace(limits_reached=limits_reached).waking(Signal(Topic.SEARCH))
    return verdict._replace(rejection=rejection) if isinstance(verdict, Holding) else rejection


def _decide(view: ClusterState, job: Job, policy: Policy, may_hold: bool) -> Verdict:
    templates = job.workload.templates if job.workload else ()

    def attempt(spared: int) -> Attempt:
        """With up to so many pods fewer in each set that can do without them."""
        sizes = [max(each.size - spared, min(each.minimum, each.size)) for each in templates]
        return Attempt(view, job, policy, sizes, may_hold=may_hold)

    # 1. Start all of it, or as much as a longer search has found room for, in free room or by preempting.
    solution = view.budget.solution
    found = zip(templates, solution.sets, strict=True) if solution else ()
    least = attempt(max((template.size - size for template, (size, _) in found), default=0))
    verdict = least.start()

    # 2. Else as much of it as can start, if it can do with fewer pods.
    too_many, few_enough = 0, max((each.size - each.minimum for each in templates), default=0)
    if isinstance(verdict, Rejection) and few_enough > 0 and not solution:
        least = attempt(few_enough)
        verdict = least.start()
        while not isinstance(verdict, Rejection) and few_enough - too_many > 1:
            middle = (too_many + few_enough) // 2
            if isinstance(larger := attempt(middle).start(), Rejection):
                too_many = middle
            else:
                verdict, few_enough = larger, middle

    # 3. Else wait, with room held once it has waited long.
    return least.wait(verdict) if isinstance(verdict, Rejection) else verdict
