"""Resource policies, the pods that each selects, and how much of each unit they use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.resource_policy import (
    BURST_ANNOTATION,
    BURSTS,
    DRAINED,
    FILLED,
    FREED,
    MARK,
    PLACE,
    VIRTUAL,
    WAIVER,
    ResourcePolicy,
    Tiered,
    Turn,
    UnitPlacement,
)
from cache.model.resources import PODS, Resources
from cache.model.selectors import matches
from cache.model.shape import Shape, altered
from cache.state.counts import bump, drop_from
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable

_Group = tuple[str, tuple[str, ...]]


class _Entry(NamedTuple):
    row: int
    mark: str
    requests: Resources
    lacks_labels: frozenset[int] = frozenset()
    leaving: bool = False


@dataclass(slots=True)
class _Tally:
    entries: dict[_Entry, int] = field(default_factory=dict)
    summary: dict[tuple[tuple[int, ...], Resources, bool], int] = field(default_factory=dict)
    """The entries, with the units that each may count in standing for its row and its mark."""
    summed_for: tuple[ResourcePolicy, int] | None = None
    """The policy, and the version of the nodes' labels."""


@dataclass(slots=True)
class UnitUse:
    caps: tuple[tuple[str, int], ...]
    amounts: dict[str, int] = field(default_factory=dict)
    leaving: int = 0

    def takes(self, requests: Resources, most: int = 1) -> int:
        """Return how many more such pods its caps allow, up to `most`."""
        wanted = dict(requests)
        left = ((cap - self.amounts.get(name, 0)) // wanted[name] for name, cap in self.caps if name in wanted)
        return max(0, min([most, *left]))

    def add(self, requests: Resources, pods: int) -> None:
        for name, amount in requests:
            bump(self.amounts, name, amount * pods)


class ResourcePolicies:
    def __init__(self, journal: Journal, nodes: NodeTable) -> None:
        self._journal, self._nodes = journal, nodes
        self._policies: dict[str, dict[str, ResourcePolicy]] = {}
        """By namespace and key, in order of precedence."""
        self._tallies: dict[_Group, _Tally] = {}
        self.stale: set[str] = set()
        """Namespaces whose pods are to be adopted again."""
        self.unlabelled: dict[str, None] = {}
        """Pods that were bound without their unit's labels. Some may be gone."""
        self.on_unlabelled: Callable[[str], None] = self.unlabelled.pop
        """Gets each such pod. Until a controller sets this, the pod is forgotten at once."""

    def policy(self, key: str) -> ResourcePolicy | None:
        return self._policies.get(key.partition("/")[0], {}).get(key)

    def put_policy(self, key: str, policy: ResourcePolicy | None) -> None:
        if self.policy(key) == policy:
            return
        namespace = key.partition("/")[0]
        self.stale.add(namespace)
        drop_from(self._policies, namespace, key)
        if policy:
            ranked = [*self._policies.get(namespace, {}).values(), policy]
            ranked.sort(key=lambda each: (-len(each.selector), each.created, each.key))
            self._policies[namespace] = {each.key: each for each in ranked}

    def adopt(self, pod: Pod) -> None:
        """Make the policy that selects the pod part of its shape, in place of any earlier one."""
        old = pod.shape.ask(Tiered)
        if old is None and pod.namespace not in self._policies:
            return
        burst = old.burst if old else ""
        policy = self._selecting(pod)
        new = _tiered(pod, policy, burst) if policy else Tiered(BURSTS[burst], burst) if burst else None
        pod.shape = _reshaped(pod.shape, new)
        if self.labels_owed(pod):
            self.unlabelled[pod.uid] = None
            self.on_unlabelled(pod.uid)

    def is_outdated(self, pod: Pod) -> bool:
        ask = pod.shape.ask(Tiered)
        return self._selecting(pod) != (ask.policy if ask and ask.policy.key else None)

    def labels_owed(self, pod: Pod) -> dict[str, str]:
        ask = pod.shape.ask(Tiered)
        if ask and pod.ours and pod.node and not (pod.finished or pod.terminating):
            index = ask.policy.index_of(_mark(pod))
            return {} if index is None else ask.policy.pools[index].labels_owed(pod.labels)
        return {}

    def use(self, policy: ResourcePolicy, group: tuple[str, ...], *more: tuple[int, Resources]) -> list[UnitUse]:
        """Return the use of each unit, with `more` pods in given ones.

        A pod without a mark counts in the first unit of its node that has room for it."""
        uses, tally = [UnitUse(pool.caps) for pool in policy.pools], self._tallies.get((policy.key, group))
        for index, requests in more:
            uses[index].add(requests, 1)
        if tally is None:
            return uses
        if not self._is_summed(tally, policy):
            tally.summary, tally.summed_for = {}, (policy, self._nodes.traits.version)
            for entry, pods in tally.entries.items():
                self._sum(tally, policy, entry, pods)
        for (indexes, requests, leaving), pods in sorted(tally.summary.items(), key=lambda e: (len(e[0][0]), e[0])):
            uses[indexes[0]].leaving += pods * leaving
            left = pods if policy.counts_leaving or not leaving else 0
            for index in indexes:
                taken = left if index == indexes[-1] else uses[index].takes(requests, left)
                uses[index].add(requests, taken)
                left -= taken
        return uses

    def charge(self, footprint: Footprint, sign: int) -> None:
        given = {each.kind: each.parts for each in footprint.allocations}
        if PLACE in given:
            place = UnitPlacement(*given[PLACE])
            self._count((place.policy, place.group), _Entry(footprint.row, place.mark, place.requests), sign)
        elif footprint.shape and (ask := footprint.shape.ask(Tiered)) and ask.policy.key and ask.counted:
            mark = given[MARK][0] if MARK in given else ""
            entry = _Entry(footprint.row, mark, footprint.requests, ask.lacks_labels, ask.leaving)
            self._count((ask.policy.key, ask.group), entry, sign)

    def _selecting(self, pod: Pod) -> ResourcePolicy | None:
        """Return the policy that selects the pod.

        The labels that its unit gave a pod do not hand it to another policy, or no cap would ever fill."""
        policies = self._policies.get(pod.namespace, {}).values()
        selecting = (each for each in policies if matches(each.selector, pod.labels))
        first = next(selecting, None)
        if first and (mark := _mark(pod)) and first.index_of(mark) is None:
            for policy in selecting:
                if (index := policy.index_of(mark)) is not None:
                    given = dict(policy.pools[index].labels + policy.pools[index].default_labels)
                    if any(requirement.key in given for requirement in first.selector):
                        return policy
        return first

    def _count(self, group: _Group, entry: _Entry, sign: int) -> None:
        tally, policy = self._tallies.setdefault(group, _Tally()), self.policy(group[0])
        bump(tally.entries, entry, sign)
        if policy and self._is_summed(tally, policy):
            self._sum(tally, policy, entry, sign)
        else:
            tally.summed_for = None
        if policy and not self._journal.muted:
            self._announce(policy, group[1], entry, sign, exact=tally.summed_for is not None)
        if not tally.entries:
            del self._tallies[group]

    def _announce(
        self, policy: ResourcePolicy, group: tuple[str, ...], entry: _Entry, sign: int, *, exact: bool
    ) -> None:
        """Signal a change in a policy's use.

        Unless `exact`, the use is not worked out, which would take a pass over the pods after each node event."""
        uses = self.use(policy, group) if exact else None
        for index, pool in enumerate(policy.pools):
            full = uses is not None and not uses[index].takes(((PODS, 1),))
            events = {
                FREED: sign < 0 and bool(pool.caps) and not full,
                FILLED: sign > 0 and (uses is None or full or any(name != PODS for name, _ in pool.caps)),
                DRAINED: sign < 0 and entry.leaving and not (uses and uses[index].leaving),
            }
            for event in filter(events.__getitem__, events):
                self._journal.signal(Topic.RESOURCE_POLICY, Turn(policy.key, group, index, event))

    def _is_summed(self, tally: _Tally, policy: ResourcePolicy) -> bool:
        return tally.summed_for == (policy, self._nodes.traits.version)

    def _sum(self, tally: _Tally, policy: ResourcePolicy, entry: _Entry, pods: int) -> None:
        indexes: tuple[int, ...] = ()
        if (marked := policy.index_of(entry.mark)) is not None:
            indexes = (marked,)
        elif node := self._nodes.traits.nodes[entry.row]:
            on_node = (index for index, pool in enumerate(policy.pools) if matches(pool.nodes, node.labels))
            indexes = tuple(index for index in on_node if index not in entry.lacks_labels)
        if indexes:
            bump(tally.summary, (indexes, entry.requests, entry.leaving), pods)


def _mark(pod: Pod) -> str:
    return next((each.parts[0] for each in pod.allocations if each.kind == MARK), "")


def _tiered(pod: Pod, policy: ResourcePolicy, burst: str) -> Tiered:
    missing = [key for key in policy.group_by if key not in pod.labels]
    group = tuple(pod.labels.get(key, "") for key in policy.group_by)
    if not pod.node:
        problem = policy.problem
        if missing:
            problem = problem or f"{policy.title} counts pods by the label {missing[0]}, which this pod lacks"
        if burst:
            problem = problem or f"{policy.title} selects this pod, and cannot be combined with {BURST_ANNOTATION}"
        return Tiered(policy, burst, group, problem=problem)
    # Times are in whole seconds, so only its mark tells of a pod that was bound in the policy's first.
    previous = pod.started < policy.created + (not _mark(pod))
    lacks = (i for i, pool in enumerate(policy.pools) if any(pod.labels.get(k) != value for k, value in pool.labels))
    counted = not missing and (policy.counts_previous or not previous)
    return Tiered(policy, burst, group, counted, frozenset(lacks), pod.terminating)


def _reshaped(old: Shape, ask: Tiered | None) -> Shape:
    waives = ask is not None and any(VIRTUAL in pool.nodes for pool in ask.policy.pools)
    tolerations = (*(each for each in old.rule.tolerations if each != WAIVER), *([WAIVER] if waives else ()))
    asks = (*(each for each in old.asks if not isinstance(each, Tiered)), *([ask] if ask else ()))
    rule = old.rule._replace(tolerations=tolerations)
    return altered(old, rule=rule, asks=asks)
