"""How far a job of gangs is from its minimums, and the Job that asks for the rest."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cache.model.gang import Counting
from cache.model.job import GangsKey, Job, Need, PodSet, refusal
from cache.model.pod import Pod
from cache.model.resources import resources
from cache.model.verdict import Cause, Reason, Rejection
from cache.view.gangs import Gang, Gangs, Member, SetKey, State

_COUNTED = {
    Counting.NONE: (),
    Counting.RUNNING: (State.BOUND,),
    Counting.RUNNING_AND_SUCCEEDED: (State.BOUND, State.SUCCEEDED),
    Counting.ONCE: (State.BOUND,),
}


class Gap(NamedTuple):
    """A minimum that bound members do not meet: the gang's own, or with `role` that of one role."""

    gang: Gang
    role: str | None
    minimum: int
    unbound: int

    @property
    def unclaimed(self) -> int:
        return self.unbound - self.gang.count(State.CLAIMED, self.role)


class Quorum:
    """A reading of one job's gangs. It is stale once the view changes."""

    def __init__(self, gangs: Gangs, key: GangsKey) -> None:
        self._all, self._key = gangs, key
        self.gangs = gangs.of_job(key)
        self._broken_links = [uid for gang in self.gangs for uid in gangs.broken_links(gang)]
        self.gaps = [gap for gang in self.gangs for gap in self._gaps(gang)]

    @property
    def stranded(self) -> bool:
        """Whether a start has bound some members and not yet enough."""
        return bool(self._broken_links and self.gaps) and any(True for _ in self.half_started_pods())

    def half_started_pods(self) -> Iterator[Pod]:
        """The bound members that are of no use without the rest. An earlier wave that counts for nothing stays."""
        for gang in self.gangs:
            if gang.count(State.BOUND):
                in_waves = gang.rule and gang.rule.counting is Counting.NONE
                members = self._started(gang) if in_waves else gang.members.values()
                yield from (member.pod for member in members if member.state is State.BOUND)

    @property
    def covered(self) -> bool:
        """Whether binding every claimed member would meet every minimum."""
        return all(gang.rule for gang in self.gangs) and all(gap.unclaimed <= 0 for gap in self.gaps)

    def job(self) -> Job | None:
        waiting = [(gang, set_key) for gang in self.gangs for set_key in _in_stable_order(gang)]
        if not waiting:
            return None
        needs = [
            Need(gap.unclaimed, tuple(i for i, (gang, key) in enumerate(waiting) if _counts_for(gap, gang, key)))
            for gap in self.gaps
            if gap.unclaimed > 0
        ]
        starting = bool(needs)
        half_started = starting and (self.stranded or any(gang.count(State.CLAIMED) for gang in self.gangs))
        if needs == [Need(1, tuple(range(len(waiting))))]:
            needs = []
        created, arrival = min(gang.oldest for gang in self.gangs if gang.oldest)
        return Job(
            key=self._key,
            shard=self._key[0].namespace,
            priority=max(self._priority(gang, set_key) for gang, set_key in waiting),
            created=min([created, *(group.created for gang in self.gangs for group in gang.groups.values())]),
            arrival=arrival,
            sets=tuple(PodSet(key.shape, key.matches, list(gang.waiting[key].values())) for gang, key in waiting),
            needs=tuple(needs),
            min_free=resources(self._min_free()) if starting else (),
            half_started=half_started,
            obstacle=self._obstacle(),
        )

    def _gaps(self, gang: Gang) -> list[Gap]:
        if gang.rule is None:
            return []
        counting = gang.rule.counting or Counting.RUNNING
        has_run = any(gang.count(state) for state in (State.BOUND, State.SUCCEEDED, State.FAILED))
        if counting is Counting.ONCE and has_run and not self._broken_links:
            return []
        states = _COUNTED[counting]
        # Whatever the policy, those that this very start has bound count.
        uncounted = {State.BOUND, State.SUCCEEDED}.difference(states).intersection(gang.counts)
        started = [member for member in self._started(gang) if member.state in uncounted] if uncounted else []
        gaps = []
        for role, minimum in ((None, gang.rule.minimum), *gang.rule.role_minimums):
            bound = sum(gang.count(state, role) for state in states)
            bound += sum(role in (None, member.set_key.role) for member in started)
            if bound < minimum:
                gaps.append(Gap(gang, role, minimum, minimum - bound))
        return gaps

    def _started(self, gang: Gang) -> list[Member]:
        """The members that the unfinished start has bound: the ring, walked backwards from where it is broken."""
        if not self._broken_links:
            return []
        naming: dict[str, list[Member]] = {}
        for each in self.gangs:
            for member in each.members.values():
                naming.setdefault(member.pod.next_member, []).append(member)
        started, links = [], list(self._broken_links)
        while links:
            found = naming.pop(links.pop(), [])
            started += found
            links += [member.pod.uid for member in found]
        return [member for member in started if member.pod.uid in gang.members]

    def _priority(self, gang: Gang, set_key: SetKey) -> int:
        return self._all.priorities.get(gang.rule.priority_class if gang.rule else "", set_key.priority)

    def _min_free(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for gang in self.gangs:
            if gang.rule and not (gang.count(State.BOUND) or gang.count(State.CLAIMED)):
                total.update(dict(gang.rule.min_free))
        return total

    def _obstacle(self) -> Rejection | None:
        for gang in self.gangs:
            for group in gang.groups.values():
                if group.problem:
                    return refusal(group.problem)
            rules = (*gang.declared, *(group.rule for group in gang.groups.values()))
            if len({rule.together for rule in rules if rule.together}) > 1:
                return refusal(f"gang {gang.key}: its pods or its PodGroup give different lists of groups")
            if gang.rule is None:
                return _waiting(Reason.GROUP_MISSING, f"PodGroup {gang.key} does not exist")
        own = {gang.key for gang in self.gangs}
        for key in self._key:
            if key not in own and not self._all.runs(key):
                text = f"gang {key}, with which it starts, does not exist or does not list the same gangs"
                return _waiting(Reason.GROUP_MISSING, text)
        for gap in self.gaps:
            missing = gap.unclaimed - gap.gang.count(State.WAITING, gap.role)
            if missing > 0:
                of_role = "" if gap.role is None else f" of role {gap.role}"
                text = f"gang {gap.gang.key} needs {gap.minimum} pods{of_role} and has fewer"
                return _waiting(Reason.MEMBERS_MISSING, text, missing)
        return None


def _waiting(reason: Reason, text: str, missing: int = 0) -> Rejection:
    return Rejection("Waiting for its gang", (Cause(reason, text),), missing_pods=missing)


def _counts_for(gap: Gap, gang: Gang, key: SetKey) -> bool:
    return gang is gap.gang and gap.role in (None, key.role)


def _in_stable_order(gang: Gang) -> list[SetKey]:
    """Independent of the order in which the pods came."""
    if len(gang.waiting) < 2:
        return list(gang.waiting)
    first_names = {key: min(pod.name for pod in pods.values()) for key, pods in gang.waiting.items()}
    return sorted(gang.waiting, key=lambda key: (-key.priority, key.role, key.shape.requests, first_names[key]))
