"""Turns the result of a long search into a `Solution`, and checks one against the current state."""

from cache.model.decision import Assignment, Decision, Plan, Reserving
from cache.model.job import Job, Repeated
from cache.model.pod import Pod
from cache.model.search import Solution
from cache.state.cluster import ClusterState
from controlplane.planning.topology.anti_affinity import GroupAntiAffinity
from controlplane.planning.trial import Trial


def solution_of(decision: Decision) -> Solution | None:
    """Return the nodes, flavors and victims that the decision has chosen, if it has chosen any."""
    plan = decision.plan if isinstance(decision, Reserving) else decision
    if not isinstance(plan, Plan):
        return None
    sets = plan.admission.sets if plan.admission else ()
    return Solution(
        [(each.pod.uid, each.node) for each in plan.assignments],
        [(assignment.size, [flavor for (flavor, _), _ in assignment.each]) for assignment in sets],
        [victim.uid for victim in decision.reservation.victims] if isinstance(decision, Reserving) else [],
    )


def place_solution(state: ClusterState, job: Job, solution: Solution) -> Plan | None:
    """Put each pod on the node that the solution gives it. Return None unless every constraint still allows that.

    Which nodes share a domain is not checked: the caller drops a solution when the topology changes.
    """
    pods: dict[str, tuple[int, Pod]] = {}
    for index, pod_set in enumerate(job.sets):
        distinct = [pod_set.sample] if isinstance(pod_set.pods, Repeated) else pod_set.pods
        pods |= {pod.uid: (index, pod) for pod in distinct}
    if not all(uid in pods and state.nodes.get(node) for uid, node in solution.nodes):
        return None
    apart = {
        i: GroupAntiAffinity(state, job.key, part.shunned).allowed
        for part in job.layout
        if part.shunned
        for i in part.sets
    }
    left, assignments = list(enumerate(solution.nodes)), dict[int, Assignment]()
    with Trial(state, job, "binpack") as trial:
        while left:  # A pod may have to wait for one that its affinity selects.
            for position, (uid, node) in left:
                (index, pod), row = pods[uid], state.nodes.rows[node]
                if (index not in apart or apart[index][row]) and trial.affordable(index, 1) and trial.fits(index, row):
                    trial.put(index, row)
                    _, _, volumes, allocations = trial.steps[-1]
                    assignments[position] = Assignment(pod, node, volumes, job.sets[index].queue, allocations)
            before, left = len(left), [each for each in left if each[0] not in assignments]
            if len(left) == before:
                return None
        return Plan([assignments[position] for position in sorted(assignments)]) if trial.succeeded else None
