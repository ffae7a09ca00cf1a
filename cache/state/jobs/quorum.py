"""How far a job of gangs is from its minimums, and the Job that asks for the rest."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from cache.model.decision import Cause, Reason, Rejection
from cache.model.gang import Counting, GangsKey
from cache.model.job import Job, MinMembers, PodSet, refusal
from cache.model.pod import Pod
from cache.model.resources import resources
from cache.state.jobs.gang import Gang, Member, SetKey, State
from cache.state.jobs.gangs import Gangs


class Gap(NamedTuple):
    """A minimum that bound members do not meet: the gang's own, or with `role` that of one role."""

    gang: Gang
    role: str | None
    minimum: int
    unbound: int

    @property
    def unassumed(self) -> int:
        """How many of the missing members are not even assumed."""
        return self.unbound - self.gang.count(State.ASSUMED, self.role)


class Quorum:
    """A reading of one job's gangs. It is stale once the state changes."""

    def __init__(self, gangs: Gangs, key: GangsKey) -> None:
        self._all, self._key = gangs, key
        self.gangs = gangs.of_job(key)
        self._broken_links = [uid for gang in self.gangs for uid in gangs.broken_links(gang)]
        if self._broken_links and any(gang.count(State.FAILED) for gang in self.gangs) and self._only_spares_left():
            self._broken_links = []
        self.established = not self._broken_links and any(
            gang.count(State.BOUND) and not _in_waves(gang) for gang in self.gangs
        )
        """Whether it runs from a start that was complete. Its gangs then no longer wait for each other, and what
        replaces lost members is never rolled back."""
        self._concerned = [gang for gang in self.gangs if not self.established or _wants_more(gang)]
        self.gaps = [gap for gang in self._concerned for gap in self._gaps(gang)]

    @property
    def stranded(self) -> bool:
        """Whether a start has bound some members and not yet enough."""
        return bool(self._broken_links and self.gaps) and any(True for _ in self.half_started_pods())

    def half_started_pods(self) -> Iterator[Pod]:
        """Yield the bound members that are of no use without the rest.

        An earlier wave that counts for nothing stays."""
        for gang in self.gangs:
            if gang.count(State.BOUND):
                members = self._started(gang) if _in_waves(gang) else gang.members.values()
                yield from (member.pod for member in members if member.state is State.BOUND)

    @property
    def covered(self) -> bool:
        """Whether binding every assumed member would meet every minimum."""
        return all(gang.rule for gang in self._concerned) and all(gap.unassumed <= 0 for gap in self.gaps)

    @cached_property
    def waiting(self) -> list[tuple[Gang, SetKey]]:
        """One for each set of its job."""
        return [(gang, set_key) for gang in self.gangs for set_key in _in_stable_order(gang)]

    def job(self) -> Job:
        """Return the job of the waiting members, of which there must be some."""
        waiting = self.waiting
        minimums = [
            MinMembers(gap.unassumed, tuple(i for i, (gang, key) in enumerate(waiting) if _counts_for(gap, gang, key)))
            for gap in self.gaps
            if gap.unassumed > 0
        ]
        starting = bool(minimums)
        half_started = starting and (self.stranded or any(gang.count(State.ASSUMED) for gang in self.gangs))
        if minimums == [MinMembers(1, tuple(range(len(waiting))))]:
            minimums = []
        created, arrival = min(gang.oldest for gang in self.gangs if gang.oldest)
        return Job(
            key=self._key,
            shard=self._key[0].namespace,
            priority=max(self._priority(gang, set_key) for gang, set_key in waiting),
            created=min([created, *(group.created for gang in self.gangs for group in gang.groups.values())]),
            arrival=arrival,
            sets=tuple(PodSet(key.shape, key.matches, list(gang.waiting[key].values())) for gang, key in waiting),
            minimums=tuple(minimums),
            min_free=resources(self._min_free()) if starting else (),
            half_started=half_started,
            running=self.established and not starting,
            obstacle=self._obstacle(),
        )

    def _gaps(self, gang: Gang) -> list[Gap]:
        if gang.rule is None:
            return []
        counting = gang.rule.counting
        finished = (member for member in gang.finished.values() if gang.is_of_this_run(member.pod))
        if counting is Counting.ONCE and not self._broken_links and (gang.count(State.BOUND) or any(finished)):
            return []
        minimums = dict(((None, gang.rule.minimum), *gang.rule.role_minimums))
        unbound = {
            role: pods - (0 if _in_waves(gang) else gang.count(State.BOUND, role)) for role, pods in minimums.items()
        }
        counted: dict[str, Member] = {}
        if gang.finished or _in_waves(gang):  # Whatever the policy, those that this very start has bound count.
            states = (State.SUCCEEDED, State.BOUND) if _in_waves(gang) else (State.SUCCEEDED,)
            counted = {member.pod.uid: member for member in self._started(gang) if member.state in states}
        succeeded = (each for each in finished if each.state is State.SUCCEEDED and each.pod.uid not in counted)
        for member in chain(counted.values(), succeeded if counting in (None, Counting.RUNNING_AND_SUCCEEDED) else ()):
            if max(unbound.values()) <= 0:
                break
            for role in unbound.keys() & (None, member.set_key.role):
                unbound[role] -= 1
        return [Gap(gang, role, minimums[role], pods) for role, pods in unbound.items() if pods > 0]

    def _only_spares_left(self) -> bool:
        """Return whether the start did bind every minimum, though some of those members have failed since."""
        for gang in self.gangs:
            roles = [member.set_key.role for member in self._started(gang)]
            if not gang.rule or len(roles) < gang.rule.minimum:
                return False
            if any(roles.count(role) < minimum for role, minimum in gang.rule.role_minimums):
                return False
        return len(self.gangs) == len(self._key)

    def _started(self, gang: Gang) -> list[Member]:
        """Return the members that the unfinished start has bound, by walking the ring back from its breaks."""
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
        return self._all.priority_under(gang.rule, set_key.priority)

    def _min_free(self) -> Counter[str]:
        total: Counter[str] = Counter()
        for gang in self.gangs:
            if gang.rule and not (gang.count(State.BOUND) or gang.count(State.ASSUMED)):
                total.update(dict(gang.rule.min_free))
        return total

    def _obstacle(self) -> Rejection | None:
        for gang in self._concerned:
            for group in gang.groups.values():
                if group.problem:
                    return refusal(group.problem)
            rules = (*gang.declared, *(group.rule for group in gang.groups.values()))
            if len({rule.together for rule in rules if rule.together}) > 1:
                return refusal(f"gang {gang.key}: its pods or its PodGroup give different lists of groups")
            if len({rule.layout.near for rule in rules if rule.layout and rule.layout.near}) > 1:
                return refusal(f"gang {gang.key}: its pods or its PodGroup give different network topologies")
            if gang.rule is None:
                return _waiting(Reason.GROUP_MISSING, f"{gang.key.declarer} {gang.key} does not exist")
        own = {gang.key for gang in self.gangs}
        for key in self._key:
            if key not in own and not (self.established or self._all.runs(key)):
                text = f"gang {key}, with which it starts, does not exist or does not list the same gangs"
                return _waiting(Reason.GROUP_MISSING, text)
        for gap in self.gaps:
            missing = gap.unassumed - gap.gang.count(State.WAITING, gap.role)
            if missing > 0:
                pods = "pod" if gap.minimum == 1 else "pods"
                of_role = "" if gap.role is None else f" of role {gap.role}"
                text = f"gang {gap.gang.key} needs {gap.minimum} {pods}{of_role} and has fewer"
                text += ", not counting pods that are gated, refused or another scheduler's"
                return _waiting(Reason.MEMBERS_MISSING, text, missing)
        return None


def _in_waves(gang: Gang) -> bool:
    return gang.rule is not None and gang.rule.counting is Counting.NONE


def _wants_more(gang: Gang) -> bool:
    return bool(gang.waiting or gang.count(State.ASSUMED))


def _waiting(reason: Reason, text: str, missing: int = 0) -> Rejection:
    return Rejection("Waiting for its gang", (Cause(reason, text),), missing_pods=missing)


def _counts_for(gap: Gap, gang: Gang, key: SetKey) -> bool:
    return gang is gap.gang and gap.role in (None, key.role)


def _in_stable_order(gang: Gang) -> list[SetKey]:
    """Return the gang's waiting sets, in an order that does not depend on when their pods came."""
    if len(gang.waiting) < 2:
        return list(gang.waiting)
    first_names = {key: min(pod.name for pod in pods.values()) for key, pods in gang.waiting.items()}
    return sorted(gang.waiting, key=lambda key: (-key.priority, key.role, key.shape.requests, first_names[key]))
