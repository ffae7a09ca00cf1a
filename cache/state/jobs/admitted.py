"""One admission, from its reservation until it is given up: the pods that run on it, and what it is charged."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cache.model.pod import Pod
from cache.model.queue import Demand, FlavorResource
from cache.model.resources import Resources, is_accelerator
from cache.model.workload import Admission, PodSetAssignment, Workload, total_demand
from cache.state.counts import bump
from cache.state.reservations.admitted import NodeAssignments


class Growth:
    """What a workload's pods use beyond its admission: resized pods, and surplus ones that another scheduler bound."""

    def __init__(self) -> None:
        self.total: dict[FlavorResource, int] = {}
        self._by_pod: dict[str, Demand] = {}
        self._born_with: dict[str, Resources] = {}

    def put(self, pod: Pod, assignment: PodSetAssignment) -> bool:
        """Count what a covered pod has grown by. Return whether the total has changed."""
        if not pod.node:
            # What was injected at its creation would come back with each admission, and have it reclaimed each time.
            self._born_with[pod.uid] = pod.shape.requests
            return False
        now, born = dict(pod.shape.requests), dict(self._born_with.get(pod.uid, ()))
        over = (
            (flavor_resource, now.get(flavor_resource[1], 0) - max(paid, born.get(flavor_resource[1], 0)))
            for flavor_resource, paid in assignment.each
        )
        return self._set(pod.uid, tuple(each for each in over if each[1] > 0))

    def put_surplus(self, pod: Pod, assignment: PodSetAssignment) -> bool:
        """Count all of a surplus pod once it is bound. Return whether the total has changed."""
        asked = dict(pod.shape.requests)
        whole = tuple((each, max(amount, asked.get(each[1], 0))) for each, amount in assignment.each)
        return self._set(pod.uid, whole if pod.node else ())

    def remove(self, uid: str) -> bool:
        self._born_with.pop(uid, None)
        return self._set(uid, ())

    def _set(self, uid: str, new: Demand) -> bool:
        old = self._by_pod.pop(uid, ())
        if new:
            self._by_pod[uid] = new
        for amounts, sign in ((old, -1), (new, 1)):
            for flavor_resource, amount in amounts:
                bump(self.total, flavor_resource, sign * amount)
        return old != new


@dataclass(slots=True)
class AdmittedWorkload:
    admission: Admission
    quota_reserved_at: int
    nodes: dict[str, NodeAssignments] = field(default_factory=dict)
    """By template, until it is evicted."""
    covered: dict[str, dict[str, None]] = field(default_factory=dict)
    """By template, the live pods that run on the admission. Any beyond its size are `surplus`."""
    surplus: dict[str, dict[str, None]] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)
    """The finished pods that have reopened an assignment already."""
    lost: dict[str, Pod] = field(default_factory=dict)
    """The pods that have lost their node. They run on the admission, but leave their place to another pod."""
    has_lost_a_pod: bool = False
    """Until each of its pods is bound again."""
    unfit: dict[str, set[str]] = field(default_factory=dict)
    """By template, the assigned nodes that lack the devices for a pod."""
    charged_alone: dict[str, Demand] = field(default_factory=dict)
    """The covered pods that are charged under their own uid, so that each can be a victim."""
    late_victims: frozenset[str] = frozenset()
    """The victims that keep their place for now. They were named while others' places were being given up."""
    evicted: set[str] = field(default_factory=set)
    """The pods that were evicted from a place. The watch may be yet to show that the place was given up."""
    growth: Growth = field(default_factory=Growth)
    reopened_at: float = 0
    came: bool = False
    expired: bool = False

    @property
    def keeps_nodes(self) -> bool:
        return any(assigned.reserved for assigned in self.nodes.values())

    def victims_left_in(
        self, amended: Admission, workload: Workload, victims: Iterable[str], displaced: int
    ) -> frozenset[str]:
        """Return the victims that have a place in the amended admission. Those named first have given theirs up.

        `displaced` running pods are without a place, because the admission shrank before its victims were known."""
        places = min(self.admission.sets[0].size, workload.templates[0].size)
        staying = self.charged_alone.keys() - self.evicted
        vacated = min(len(self.evicted), places - len(staying))
        given_up = places - amended.sets[0].size + displaced - vacated
        return frozenset([uid for uid in victims if uid in staying][max(0, given_up) :])

    def has_place(self, workload: Workload, pod: Pod) -> bool:
        """Return whether the admission has room for one more pod, and for this one's accelerators.

        Webhooks add sidecars to pods, so other requests may exceed the template's."""
        for template, assignment in zip(workload.templates, self.admission.sets, strict=False):
            if pod.pod_set and template.name == pod.pod_set.template:
                admitted_with = dict(template.pod.shape.requests)
                greedy = any(n > admitted_with.get(name, 0) for name, n in pod.shape.requests if is_accelerator(name))
                free = min(assignment.size, template.size) - len(self.covered[template.name])
                return free > 0 and not (greedy and not pod.node)
        return False


def charged(
    admission: Admission, workload: Workload | None, admitted: AdmittedWorkload | None, extra: Demand = ()
) -> Demand:
    sizes = {template.name: template.size for template in workload.templates} if workload else {}
    sets = (each._replace(size=min(each.size, sizes.get(each.name, each.size))) for each in admission.sets)
    return total_demand(sets, workload, (*extra, *(admitted.growth.total.items() if admitted else ())))
