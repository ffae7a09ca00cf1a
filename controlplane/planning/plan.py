"""The planner's one entry point."""

from cache.model.job import Job
from cache.model.verdict import Holding, Plan, Rejection, Verdict
from cache.model.wake import Signal, Topic
from cache.view.view import View
from controlplane.planning import quotas
from controlplane.planning.attempt import Attempt
from controlplane.planning.plain import place_plain
from controlplane.planning.policy import Policy

_DEFAULTS = Policy()


def plan(view: View, job: Job, policy: Policy = _DEFAULTS, *, may_hold: bool = True) -> Verdict:
    """Decides quota, nodes and victims together, as of `view.now`. Without `may_hold` it uses only what is free."""
    if job.obstacle:
        return job.obstacle
    has_one_option = not (job.queue or job.workload or view.holds.by_job)
    if has_one_option and (placed := place_plain(view, job, policy.placement)):
        return placed
    verdict = quotas.barrier(view, job) or _decide(view, job, policy, may_hold)
    if isinstance(verdict, Plan) or not job.queue:
        return verdict
    edits = [Signal(Topic.QUEUE, queue) for queue in quotas.queues_of(job)]
    if isinstance(verdict, Holding):
        return verdict._replace(rejection=verdict.rejection.waking(*edits))
    return verdict.waking(*edits)


def _decide(view: View, job: Job, policy: Policy, may_hold: bool) -> Verdict:
    templates = job.workload.templates if job.workload else ()

    def attempt(spared: int) -> Attempt:
        """With up to so many pods fewer in each set that can do without them."""
        sizes = [max(each.size - spared, min(each.minimum, each.size)) for each in templates]
        return Attempt(view, job, policy, sizes, may_hold=may_hold)

    # 1. Start all of it, in free room or in room that it may clear.
    least = attempt(0)
    verdict = least.start()

    # 2. Else as much of it as can start, if it can do with fewer pods.
    too_many, few_enough = 0, max((each.size - each.minimum for each in templates), default=0)
    if isinstance(verdict, Rejection) and few_enough > 0:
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
