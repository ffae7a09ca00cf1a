"""An option is one way to start a job, with its flavors and its size decided."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from cache.model.decision import Cause, Plan, Reason, Rejection
from cache.model.hints import Mask, QueueingHint, Signal, Topic, Usable
from cache.model.job import Job, PodSet
from cache.model.queue import NO_FLAVOR, Demand, Flavor, FlavorResource, Queue, QueueId, demand
from cache.model.selectors import ANY_NODE, Operator, Requirement
from cache.model.shape import Shape, altered
from cache.model.workload import Admission, PodSetAssignment, Workload
from cache.state.cluster import ClusterState
from cache.state.counts import bump
from cache.state.nodes.residents import FIXED
from controlplane.planning import quotas
from controlplane.planning.place import AssignedRows, place, place_least
from controlplane.planning.scores import Placement
from controlplane.planning.topology.promising_domains import too_narrow


@dataclass(frozen=True)
class Option:
    job: Job
    on_nodes: Job | None
    """The pods to find nodes for, under the node rules of their queue and flavors. With None, quota alone decides."""
    demand: Demand = ()
    """The least that the option charges to the job's queue."""
    sets: tuple[PodSetAssignment, ...] | None = None
    """A workload's pod set assignments. None for a job of pods, which are charged as they are placed."""
    fits: bool = True
    """False if it is known not to fit as things stand."""
    preference: tuple[object, ...] = ()
    """Options that are equal in this are equally welcome to the queue."""

    @cached_property
    def size(self) -> dict[str, int]:
        return self.job.total(self.job.sets)

    def quota_shortage(self, state: ClusterState) -> Rejection | None:
        return (
            quotas.shortage(state.queues.accounts[self.job.queue], self.demand)
            if self.job.queue and not self.job.repairs
            else None
        )

    def fit(self, state: ClusterState, placement: Placement, assigned_rows: AssignedRows = ()) -> Plan | Rejection:
        # Where any one pod may start, each set's own bound says more than their least demand.
        if (self.job.minimums or len(self.job.sets) == 1 or self.job.min_resources) and (
            rejection := self.quota_shortage(state)
        ):
            return rejection
        decision = place(state, self.on_nodes, placement, assigned_rows) if self.on_nodes else Plan([])
        return self._with_admission(decision) if isinstance(decision, Plan) else self._with_blame(decision)

    def fit_least(self, state: ClusterState, placement: Placement, preferred: Mask | None = None) -> Plan | None:
        if self.quota_shortage(state):
            return None
        plan = place_least(state, self.on_nodes, placement, preferred) if self.on_nodes else Plan([])
        return plan and self._with_admission(plan)

    def lacks_nodes(self, state: ClusterState, placement: Placement) -> bool:
        if self.on_nodes is None:
            return False
        sets = tuple(pod_set._replace(queue="") for pod_set in self.on_nodes.sets)
        return place_least(state, replace(self.on_nodes, sets=sets), placement) is None

    def out_of_reach(self, state: ClusterState, below: float = FIXED, *, queued: bool = True) -> list[QueueingHint]:
        """Return what would have to grow before the option could ever start, or an empty list if nothing would.

        Pods `below` this priority count as gone, and with `queued` so does all queued work."""
        if (
            self.job.queue
            and not self.job.repairs
            and not quotas.within_reach(state.queues.accounts[self.job.queue], self.demand)
        ):
            by_nodes = state.queues.accounts[self.job.queue].root.sized_by_nodes
            return [Signal(Topic.CAPACITY) if by_nodes else Signal(Topic.QUEUE, self.job.queue)]
        if self.on_nodes is None:
            return []
        nodes, shapes = state.nodes, [pod_set.shape for pod_set in self.on_nodes.sets]
        free = state.residents.free_without(list({n for s in shapes for n, _ in s.requests}), below, queued=queued)
        slots = [int(nodes.slots(each.requests, nodes.traits.usable(each.rule), free).sum()) for each in shapes]
        sizes = [len(pod_set.pods) for pod_set in self.on_nodes.sets]
        for pods, sets in self.on_nodes.minimums or [(1, tuple(range(len(shapes))))]:
            if (missing := pods - sum(min(slots[index], sizes[index]) for index in sets)) > 0:
                short = [index for index in sets if slots[index] < sizes[index]]
                gain = math.ceil(missing / len(short))
                return [Usable(shapes[i].rule, shapes[i].requests, slots[i] + gain) for i in short]
        return too_narrow(state, self.on_nodes, free) if self.on_nodes.layout else []

    def charges(self, state: ClusterState, plan: Plan) -> tuple[tuple[QueueId, Demand], ...]:
        if self.sets is not None:
            paid = Counter(dict(self.job.amendment.paid)) if self.job.amendment else None
            unpaid = demand(Counter(dict(self.demand)) - paid) if paid else self.demand
            return ((self.job.queue, () if self.job.repairs else unpaid),) if self.job.queue else ()
        totals, limits = dict[QueueId, dict[FlavorResource, int]](), self.job.sets[0].limits
        for assignment in plan.assignments:
            for flavor_resource, amount in state.demands.of(assignment.pod.shape, limits) if assignment.queue else ():
                bump(totals.setdefault(assignment.queue, {}), flavor_resource, amount)
        return tuple((queue, demand(total)) for queue, total in totals.items())

    def _with_blame(self, rejection: Rejection) -> Rejection:
        """Add to the rejection that the queue or its flavors have narrowed the pods' node selector, if they have."""
        own = {pod_set.shape.rule.selector for pod_set in self.job.sets}
        if self.on_nodes is None or all(pod_set.shape.rule.selector in own for pod_set in self.on_nodes.sets):
            return rejection
        flavors = sorted({flavor for each in self.sets or () for (flavor, _), _ in each.each} - {NO_FLAVOR})
        added = f"the node labels of flavor {' and '.join(flavors)}" if flavors else f"the affinity of {self.job.queue}"
        return narrowed(rejection, added)

    def _with_admission(self, plan: Plan) -> Plan:
        if self.sets is None or self.job.workload is None:
            return plan
        admission = Admission(self.job.queue, with_nodes(self.sets, self.job.workload, plan))
        return plan._replace(admission=self.job.amendment.applied(admission) if self.job.amendment else admission)


def with_nodes(sets: Sequence[PodSetAssignment], workload: Workload, plan: Plan) -> tuple[PodSetAssignment, ...]:
    """Return the workload's pod set assignments with the nodes that the plan gives their pods."""
    nodes = {template.pod.uid: Counter[str]() for template in workload.templates}
    for assignment in plan.assignments:
        nodes[assignment.pod.uid][assignment.node] += 1
    return tuple(each._replace(nodes=tuple(on.items())) for each, on in zip(sets, nodes.values(), strict=True))


def pods_option(state: ClusterState, job: Job) -> Option:
    """Return the one option of a job whose pods exist."""
    if not job.queue:
        return Option(job, job)
    sets = tuple(_in_queue(state, pod_set) for pod_set in job.sets)
    return Option(job, job if sets == job.sets else replace(job, sets=sets), quotas.least_demand(state, job, job.queue))


def narrowed(rejection: Rejection, by: str) -> Rejection:
    """Return the rejection with its node selector causes naming what has narrowed the selector."""

    def told(cause: Cause) -> Cause:
        return cause._replace(text=f"{cause.text} with {by}") if cause.reason is Reason.NODE_SELECTOR else cause

    return rejection._replace(causes=tuple(map(told, rejection.causes)), others=tuple(map(told, rejection.others)))


def confined(original: Shape, queue: Queue, flavors: tuple[Flavor, ...] = ()) -> Shape:
    """Return the shape as it is once the queue's and the flavors' node rules apply."""
    if queue.nodes == ANY_NODE and not queue.preferences and not any(f.labels or f.tolerations for f in flavors):
        return original
    return _confined(original, queue, flavors)


@lru_cache(maxsize=4096)
def _confined(original: Shape, queue: Queue, flavors: tuple[Flavor, ...]) -> Shape:
    labels = tuple(Requirement(key, Operator.IN, (value,)) for flavor in flavors for key, value in flavor.labels)
    rule = original.rule._replace(
        selector=tuple(own + queues + labels for own in original.rule.selector for queues in queue.nodes),
        tolerations=original.rule.tolerations + tuple(each for flavor in flavors for each in flavor.tolerations),
    )
    return altered(original, rule=rule, preferences=original.preferences + queue.preferences)


def _in_queue(state: ClusterState, pod_set: PodSet) -> PodSet:
    if not pod_set.queue:
        return pod_set
    return pod_set._replace(shape=confined(pod_set.shape, state.queues.accounts[pod_set.queue].queue))
