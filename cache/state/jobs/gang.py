"""One gang and its members, with the counts that minimums are tested against."""

from collections import Counter
from enum import IntEnum, auto
from typing import NamedTuple

from cache.model.gang import GangKey, GangRule, GangsKey, GroupApi, PodGroup, combined_layout
from cache.model.pod import Pod, PodSetRef
from cache.model.queue import QueueRef
from cache.model.selectors import matches
from cache.model.shape import PodQuery, Shape
from cache.model.terms import Terms
from cache.state.counts import bump, bump_in, drop_from


class State(IntEnum):
    """Integers, since a plain Enum is hashed in Python, and these are keys at every event of a member."""

    WAITING = auto()
    ASSUMED = auto()
    BOUND = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    ASIDE = auto()
    """Gated, not admitted by its Workload, terminating, or finished without ever having had a node."""


PLACED = {State.ASSUMED, State.BOUND}
ON_NODE = {State.BOUND, State.SUCCEEDED, State.FAILED}
LIVE = {State.WAITING, State.ASSUMED, State.BOUND}


class Subgroup(NamedTuple):
    rule: int
    """Its index in the gang's layout."""
    values: tuple[str, ...]


class SetKey(NamedTuple):
    role: str
    priority: int
    shape: Shape
    matches: frozenset[PodQuery]
    account: tuple[QueueRef | None, PodSetRef | None, Terms]
    """What decides where its pods are charged and on which terms."""
    subgroup: Subgroup | None = None


class Member(NamedTuple):
    pod: Pod
    state: State
    set_key: SetKey


class Gang:
    def __init__(self, key: GangKey) -> None:
        self.key = key
        self.groups: dict[GroupApi, PodGroup] = {}
        self.members: dict[str, Member] = {}
        self.waiting: dict[SetKey, dict[str, Pod]] = {}
        self.counts: dict[State, dict[str, int]] = {}
        """By state and role."""
        self.awaited: dict[str, bool] = {}
        """Pods that a bound member names as next but that were not seen bound; True if that bind was watched."""
        self.oldest: tuple[int, int] | None = None
        """When its first pod was created, and that pod's arrival."""
        self.finished: dict[str, Member] = {}
        """Members that have run."""
        self._live_controllers: dict[str, int] = {}
        self.started: dict[Shape, int] = {}
        """How many members of each shape are assumed, bound or have succeeded."""
        self.protected = 0
        """How many live members are marked non-preemptible. One shields them all."""
        self.had_members = False
        self.declared: dict[GangRule, int] = {}
        self.rule: GangRule | None = None
        self._rule_sources: tuple[PodGroup | GangRule, ...] = ()
        self.job_key: GangsKey = (key,)

    def count(self, state: State, role: str | None = None) -> int:
        if (by_role := self.counts.get(state)) is None:
            return 0
        return sum(by_role.values()) if role is None else by_role.get(role, 0)

    def started_requests(self) -> Counter[str]:
        total = Counter[str]()
        for shape, pods in self.started.items():
            total.update({name: amount * pods for name, amount in shape.requests})
        return total

    def replace(self, old: Member | None, new: Member | None) -> bool:
        """Replace one pod's member record. Return whether the pod now declares another rule."""
        if old:
            self._tally(old, -1)
        if new:
            self._tally(new, 1)
        if old and new and old.pod is new.pod:
            return False
        before, after = old and _declared_by(old.pod), new and _declared_by(new.pod)
        if before == after:
            return False
        if before:
            bump(self.declared, before, -1)
        if after:
            bump(self.declared, after, 1)
        return True

    def _tally(self, member: Member, sign: int) -> None:
        pod, state, set_key = member
        bump_in(self.counts, state, set_key.role, sign)
        if state in PLACED or state is State.SUCCEEDED:
            bump(self.started, pod.shape, sign)
        if state in LIVE:
            self.protected += sign * pod.terms.protected
            bump(self._live_controllers, pod.controller, sign)
        elif state in ON_NODE and sign > 0:
            self.finished[pod.uid] = member
        elif state in ON_NODE:
            del self.finished[pod.uid]
        if state is State.WAITING:
            if sign > 0:
                self.waiting.setdefault(set_key, {})[pod.uid] = pod
            else:
                drop_from(self.waiting, set_key, pod.uid)

    def is_of_this_run(self, pod: Pod) -> bool:
        """Return whether a finished pod belongs to the gang's present run.

        Finished pods linger, and must not stand in for the members of a later job that reuses the gang's name."""
        if self.oldest and self.oldest[1] < pod.version:  # A member that is still here came before it finished.
            return True
        if self._live_controllers and pod.controller not in self._live_controllers:
            return False
        if pod.controller:
            return True
        stated = self.rule and self.rule.counting
        return bool(stated) and all(group.created <= pod.created for group in self.groups.values())

    def subgroup_of(self, pod: Pod) -> Subgroup | None:
        if not (self.rule and self.rule.layout):
            return None
        for index, rule in enumerate(self.rule.layout.subgroups):
            values = tuple(pod.labels.get(key, "") for key in rule.keys)
            if all(values) and matches(rule.selector, pod.labels):
                return Subgroup(index, values)
        return None

    def follow_rules(self) -> bool:
        """Update `rule`. Return whether anything that it is made from has changed."""
        sources: tuple[PodGroup | GangRule, ...] = (*self.groups.values(), *self.declared)
        if sources == self._rule_sources:
            return False
        self._rule_sources, self.rule = sources, self._combined_rule()
        return True

    def _combined_rule(self) -> GangRule | None:
        """Return the gang's rule.

        A group object speaks first; among pods that disagree, the one with the highest minimum."""
        rules = [self.groups[api].rule for api in GroupApi if api in self.groups]
        has_object = bool(rules)
        rules += sorted(
            self.declared, key=lambda rule: (-rule.minimum, rule.together, str(rule.counting), str(rule.queue))
        )
        if not rules or not (has_object or rules[0].minimum):
            return None
        if len(rules) == 1:
            return rules[0]
        counting = next((rule.counting for rule in rules if rule.counting), None)
        together = next((rule.together for rule in rules if rule.together), ())
        queue = next((rule.queue for rule in rules if rule.queue), None)
        layout = combined_layout(rules)
        minimum = max(rule.minimum for rule in rules if rule is rules[0] or rule.overrides_group)
        return rules[0]._replace(minimum=minimum, counting=counting, together=together, queue=queue, layout=layout)


def _declared_by(pod: Pod) -> GangRule | None:
    """Return the rule that a pod declares. Pods of an earlier run under the same name have no say."""
    return pod.membership.rule if pod.membership and not (pod.terminating or pod.finished) else None
