"""A workload's options: one flavor for each pod set and group of resources, in the order that its queue prefers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from cache.model.decision import Cause, Reason, Rejection
from cache.model.hints import NODES_CHANGED, Signal, Topic
from cache.model.job import Job, MinMembers, Repeated
from cache.model.queue import NO_FLAVOR, Demand, Flavor, FlavorGroup, FlavorResource, Queue, demand, with_limits
from cache.model.resources import PODS, Resources
from cache.model.search import Search
from cache.model.shape import NodeRule
from cache.model.workload import PodSetAssignment, in_flavors, total_demand
from cache.state.cluster import ClusterState
from cache.state.nodes.traits import untolerated
from cache.state.quota.demands import DEVICE_CLASS
from controlplane.planning import quotas
from controlplane.planning.options import Option, confined, narrowed
from controlplane.planning.place import place
from controlplane.planning.policy import Policy
from controlplane.planning.topology import templates

_NO_QUEUE = Queue("")
_PLAIN = Flavor(NO_FLAVOR)
_AUTOSCALED = "rouse.scheduler/autoscaled=true"
_Chosen = dict[int, tuple[Flavor, ...]]
"""By the index of a pod set."""


class _Slot(NamedTuple):
    """Resources of one pod set that get one flavor."""

    set_index: int
    each: Resources
    flavors: list[Flavor]


class _Pick(NamedTuple):
    preference: tuple[object, ...]
    flavor: Flavor
    fits: bool
    total: dict[FlavorResource, int]
    """The demand so far."""


class Flavors:
    """Lists a workload's options, and collects in `rejections` why others were passed over."""

    def __init__(self, state: ClusterState, job: Job, sizes: Sequence[int], policy: Policy) -> None:
        assert job.workload
        self._state, self._job, self._templates, self._sizes = state, job, job.workload.templates, sizes
        self._policy, self._account = policy, state.queues.accounts.get(job.queue)
        self._queue = self._account.queue if self._account else _NO_QUEUE
        self.rejections: list[Rejection] = []
        self._flavored = self._queue.groups is not None
        self._shared = state.demands.unpaid((each.shape for each in job.sets), flavored=self._flavored)
        self._slots = [slot for index in range(len(sizes)) for slot in self._slots_of(index)]
        self._steps = 0
        self._with_quota: dict[tuple[int, Flavor], None] = {}
        """The flavors that had quota, each with the index of the pod set."""

    @property
    def compares_nodes(self) -> bool:
        """Whether listing the options looks at the nodes' free capacity."""
        return any(len(slot.flavors) > 1 for slot in self._slots)

    def options(self, *, fitting: bool) -> Iterator[Option]:
        """Yield the job's options. With `fitting`, yield only those that may fit as things stand."""
        self._steps = 0
        if all(slot.flavors for slot in self._slots):
            yield from self._combine(fitting)
            self._name_remedies()

    def _combine(self, fitting: bool) -> Iterator[Option]:
        """Yield each combination of flavors, depth first.

        The stack is explicit, since a job can have more slots than Python allows nested calls."""
        stack: list[Iterator[list[_Pick]]] = [iter([[]])]
        while stack:
            if (picks := next(stack[-1], None)) is None:
                stack.pop()
            elif len(picks) < len(self._slots):
                stack.append(self._extended(picks, fitting))
            else:
                chosen: _Chosen = dict.fromkeys(range(len(self._sizes)), ())
                for slot, pick in zip(self._slots, picks, strict=True):
                    chosen[slot.set_index] += (pick.flavor,)
                if self._honours_topology(chosen):
                    yield self._option(picks, chosen)

    def _extended(self, picks: list[_Pick], fitting: bool) -> Iterator[list[_Pick]]:
        """Yield the picks with each pick for the next slot added."""
        for pick in self._picks(self._slots[len(picks)], picks[-1].total if picks else {}):
            if (pick.fits or not fitting) and not self._splits_a_group(picks, pick.flavor):
                self._steps += 1
                if self._steps > self._state.search_budget.limits.flavors + len(self._slots):
                    self._give_up()
                    return
                yield [*picks, pick]

    def _honours_topology(self, chosen: _Chosen) -> bool:
        for index, flavors in chosen.items():
            template = self._templates[index]
            if not (template.layout and template.layout.required and self._sizes[index]):
                continue
            if not (template.pod.ours or any(flavor.levels for flavor in flavors)):
                self._refuse(f"pod set {template.name} requires a topology, and its flavors have none")
                return False
            if any(flavor.autoscaled for flavor in flavors) and not self._check_finds_nodes(chosen):
                self._refuse(f"pod set {template.name} requires a topology, so only a provisioning check can add nodes")
        return True

    def _splits_a_group(self, picks: list[_Pick], flavor: Flavor) -> bool:
        """Return whether this flavor would part the next pod set from an earlier one of its topology group."""
        slot = self._slots[len(picks)]
        layout = self._templates[slot.set_index].layout
        if not (layout and layout.group):
            return False
        for earlier, pick in zip(self._slots, picks, strict=False):
            theirs = self._templates[earlier.set_index].layout
            if theirs and theirs.group == layout.group and pick.flavor != flavor and flavor in earlier.flavors:
                return True
        return False

    def _picks(self, slot: _Slot, before: dict[FlavorResource, int]) -> list[_Pick]:
        account, rules, picks = self._account, self._queue.fungibility, list[_Pick]()
        for flavor in slot.flavors:
            flavor_resources = [
                ((flavor.name, name), amount * self._sizes[slot.set_index]) for name, amount in slot.each
            ]
            wanted: Demand = tuple(
                (flavor_resource, amount + before.get(flavor_resource, 0))
                for flavor_resource, amount in flavor_resources
            )
            limited = with_limits(wanted, self._job.sets[0].limits)
            rejection = quotas.shortage(account, limited) if account and not self._job.repairs else None
            if not rejection:
                self._with_quota[slot.set_index, flavor] = None
            if len(slot.flavors) > 1:
                rejection = rejection or self._lacks_nodes(slot.set_index, flavor)
            if rejection:
                self.rejections.append(rejection)
            if account and not self._job.repairs and not quotas.within_reach(account, limited):
                continue
            height = max((account.borrow_height(*each) for each in wanted), default=0) if account else 0
            stops = (not rejection or rules.preempts_before_next) and (not height or rules.borrows_before_next)
            order = (height, bool(rejection)) if rules.preempts_before_borrowing else (bool(rejection), height)
            preference = (0, len(picks)) if stops else (1, *order)
            picks.append(_Pick(preference, flavor, not rejection, before | dict(wanted)))
        return sorted(picks, key=lambda pick: pick.preference)

    def _lacks_nodes(self, index: int, flavor: Flavor) -> Rejection | None:
        """Return a rejection if the pod set has no room in this flavor even alone.

        This spares the search every combination that includes the flavor."""
        alone = self._on_nodes({index: (flavor,)})
        decision = alone and place(self._state, alone, self._policy.placement)
        return (
            narrowed(decision, f"the node labels of flavor {flavor.name}") if isinstance(decision, Rejection) else None
        )

    def _name_remedies(self) -> None:
        """Add to the rejections how to turn on autoscaling, where only more nodes would help.

        No autoscaler would learn of the need otherwise, since the job has no pods yet."""
        for index, flavor in self._with_quota:
            template = self._templates[index]
            if flavor.autoscaled is not None or (template.layout and template.layout.required):
                continue
            if Option(self._job, self._on_nodes({index: (flavor,)})).out_of_reach(self._state):
                if flavor.name == NO_FLAVOR:
                    self._refuse("if an autoscaler can add nodes, set Rouse's autoscaling to on")
                else:
                    self._refuse(f"if an autoscaler can add nodes to flavor {flavor.name}, annotate it {_AUTOSCALED}")

    def _flavor(self, flavor: Flavor) -> Flavor:
        """Return the flavor with its autoscaling decided.

        A topology flavor promises nodes, as it does in Kueue, so it is autoscaled only if it is annotated so."""
        if self._job.amendment and any(each.nodes for each in self._job.amendment.admission.sets):
            return flavor._replace(autoscaled=False)
        presumed = self._state.queues.autoscaler and flavor.autoscaled is None and not flavor.topology
        return flavor._replace(autoscaled=True) if presumed else flavor

    def _option(self, picks: list[_Pick], chosen: _Chosen) -> Option:
        each: list[dict[FlavorResource, int]] = [{} for _ in self._sizes]
        for slot, pick in zip(self._slots, picks, strict=True):
            each[slot.set_index] |= {(pick.flavor.name, name): amount for name, amount in slot.each}
        sets = tuple(PodSetAssignment(t.name, self._sizes[i], demand(each[i])) for i, t in enumerate(self._templates))
        total = total_demand(sets, self._job.workload, in_flavors(self._shared, self._queue, sets))
        total = with_limits(total, self._job.sets[0].limits)
        fits, preference = all(pick.fits for pick in picks), tuple(pick.preference for pick in picks)
        return Option(self._job, self._on_nodes(chosen), total, sets, fits, preference)

    def _check_finds_nodes(self, chosen: _Chosen) -> bool:
        names = {flavor.name for flavors in chosen.values() for flavor in flavors}
        return any(check.finds_nodes and (not check.flavors or check.flavors & names) for check in self._queue.checks)

    def _on_nodes(self, chosen: _Chosen) -> Job | None:
        if self._check_finds_nodes(chosen) and not self._job.repairs:
            return None
        return on_nodes(self._job, self._queue, self._sizes, chosen)

    def _slots_of(self, index: int) -> Iterator[_Slot]:
        template, groups = self._templates[index], self._queue.groups
        requests = self._state.demands.requests(template.pod.shape, flavored=self._flavored)
        for missing in self._state.demands.missing(template.pod.shape):
            self.rejections.append(Rejection(quotas.LEAD, (Cause(Reason.DEVICES, f"{missing} does not exist"),)))
            yield _Slot(index, (), [])
        if template.layout and template.layout.required and not self._has_topology(requests):
            self._refuse(
                f"pod set {template.name} requires a topology, and no flavor of {self._queue.id} has one for it"
            )
            yield _Slot(index, (), [])
        if groups is None:
            yield _Slot(index, requests, [self._flavor(_PLAIN)])
            return
        for name in self._uncovered((*requests, *self._shared), groups):
            self._refuse(f"{self._queue.id} has no quota for {name}, which pod set {template.name} asks for")
            if name.startswith(DEVICE_CLASS):
                self._refuse("map its DeviceClass to a resource, by deviceClassMappings or extendedResourceName")
            yield _Slot(index, (), [])
        for group in groups:
            if each := tuple(request for request in requests if request[0] in group.resources):
                flavors = [self._flavor(self._state.queues.flavors[name]) for name in group.flavors]
                objections = [
                    _objection(flavor, template.pod.shape.rule) or templates.objection(template.layout, flavor, flavors)
                    for flavor in flavors
                ]
                if all(objections):
                    for objection in objections:
                        self._refuse(f"pod set {template.name} {objection}")
                allowed = [flavor for flavor, no in zip(flavors, objections, strict=True) if not no]
                if self._job.amendment and (had := self._job.amendment.admission.sets[index].each):
                    allowed = [flavor for flavor in flavors if any(flavor.name == name for (name, _), _ in had)]
                if solution := self._state.search_budget.solution:
                    allowed = [flavor for flavor in allowed if flavor.name in solution.sets[index][1]] or allowed
                yield _Slot(index, each, allowed)

    def _uncovered(self, requests: Resources, groups: Sequence[FlavorGroup]) -> Iterator[str]:
        """Yield the resources for which the queue has no quota. Devices that map to no resource are never free."""
        for name, _ in requests:
            is_free = name == PODS or (self._state.demands.rules.ignores_undeclared and DEVICE_CLASS not in name)
            if not (is_free or any(name in group.resources for group in groups)):
                yield name

    def _has_topology(self, requests: Resources) -> bool:
        names = {name for name, _ in requests}
        groups = (group for group in self._queue.groups or () if not names.isdisjoint(group.resources))
        return any(self._state.queues.flavors[name].levels for group in groups for name in group.flavors)

    def _refuse(self, text: str) -> None:
        self.rejections.append(Rejection(quotas.LEAD, (Cause(Reason.NO_FLAVOR, text),)))

    def _give_up(self) -> None:
        assert self._account
        self._state.search_budget.reached.add(Search.FLAVORS)
        cause = Cause(Reason.NO_FLAVOR, "no combination of flavors that was tried has room")
        hints = (NODES_CHANGED, Signal(Topic.ROOM), Signal(Topic.QUOTA_FREED, self._account.root.queue.id))
        self.rejections.append(Rejection(quotas.LEAD, (cause,), hints=hints))


def on_nodes(job: Job, queue: Queue, sizes: Sequence[int], chosen: _Chosen) -> Job | None:
    """Return the pods of a workload for which nodes are reserved."""
    assert job.workload
    sets, layouts = [], {}
    for index, flavors in chosen.items():
        template, size = job.workload.templates[index], sizes[index]
        # On a topology flavor, nodes are assigned whichever scheduler binds the pods.
        levels = next((flavor.levels for flavor in flavors if flavor.levels), ())
        # Nodes that are yet to come can promise no domain.
        later = any(flavor.autoscaled for flavor in flavors) and not (template.layout and template.layout.required)
        if (template.pod.ours or levels) and size and not later:
            shape = confined(job.sets[index].shape, queue, flavors)
            shape = templates.within_topology(shape, levels) if levels else shape
            layouts[index] = (
                template.layout,
                levels,
                size,
                job.amendment.anchors[index] if job.amendment else frozenset(),
            )
            sets.append(job.sets[index]._replace(shape=shape, pods=Repeated(template.pod, size), queue=""))
    needs = tuple(MinMembers(len(pod_set.pods), (index,)) for index, pod_set in enumerate(sets))
    return (
        replace(job, sets=tuple(sets), minimums=needs, layout=templates.parts_of(job.layout, layouts)) if sets else None
    )


def _objection(flavor: Flavor, rule: NodeRule) -> str:
    if taints := untolerated(flavor.taints, rule.tolerations + flavor.tolerations):
        return f"does not tolerate the taint {taints[0].key} of flavor {flavor.name}"
    labels = dict(flavor.labels)
    if not any(all(r.accepts(labels[r.key]) for r in selector if r.key in labels) for selector in rule.selector):
        return f"has a node affinity/selector that rules out flavor {flavor.name}"
    return ""
