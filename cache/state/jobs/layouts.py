"""What a gang's layout asks of the pods that are still to be placed, given those that are on nodes already."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from cache.model.decision import Cause, Reason, Rejection
from cache.model.job import Job
from cache.model.topology import Layout, Part, Shunned, TopologyPool
from cache.state.jobs.gang import PLACED, Gang, SetKey, State, Subgroup


def laid_out(job: Job, waiting: Sequence[tuple[Gang, SetKey]], assumed_node: Callable[[str], str]) -> Job:
    """Return the job with the layouts of its gangs. `waiting` has the gang and the key of each of its sets."""
    parts, obstacle = [], job.obstacle
    for gang in dict.fromkeys(gang for gang, _ in waiting):
        if gang.rule and gang.rule.layout:
            sets = [(index, key) for index, (each, key) in enumerate(waiting) if each is gang]
            remainder = _Remainder(gang, gang.rule.layout, sets, assumed_node)
            parts.append(remainder.part())
            if not obstacle and (lack := remainder.lack() or _too_few(job, remainder.incomplete())):
                obstacle = Rejection(
                    "Waiting for its gang", (Cause(Reason.MEMBERS_MISSING, f"gang {gang.key} {lack}"),)
                )
    return replace(job, layout=tuple(parts), obstacle=obstacle)


def _too_few(job: Job, incomplete: set[int]) -> str:
    for pods, sets in job.minimums or [(1, tuple(range(len(job.sets))))]:
        if sum(len(job.sets[index].pods) for index in sets if index not in incomplete) < pods:
            return "has subgroups with fewer pods than their subGroupSize"
    return ""


class _Remainder:
    def __init__(
        self, gang: Gang, layout: Layout, sets: Sequence[tuple[int, SetKey]], assumed_node: Callable[[str], str]
    ) -> None:
        """`sets` are the gang's waiting ones, each with its index in the job."""
        self._gang, self._layout, self._sets = gang, layout, sets
        self._admitted = any(member.pod.pod_set for member in gang.members.values())
        self._nodes: dict[Subgroup | None, set[str]] = {}
        self._started = Counter[Subgroup | None]()
        for pod, state, key in gang.members.values():
            if state in PLACED:
                self._nodes.setdefault(key.subgroup, set()).add(pod.node or assumed_node(pod.uid))
                self._started[key.subgroup] += 1
            elif state is State.SUCCEEDED and gang.is_of_this_run(pod):
                self._started[key.subgroup] += 1
        self._waiting: dict[Subgroup, list[tuple[int, SetKey]]] = {}
        for index, key in sets:
            if key.subgroup:
                self._waiting.setdefault(key.subgroup, []).append((index, key))
        self._subgroups = sorted(self._waiting, key=lambda each: (each.rule, [(len(v), v) for v in each.values]))

    def part(self) -> Part:
        gang, layout = self._gang, self._layout
        anchors = frozenset[str]().union(*self._nodes.values())
        parts = tuple(map(self._subgroup, self._subgroups))
        pools = (
            TopologyPool(
                missing, tuple(i for i, each in enumerate(self._subgroups) if each.rule == rule and parts[i].need)
            )
            for rule in range(len(layout.subgroups))
            if (missing := self._missing(rule)) > 0
        )
        shunned = (
            Shunned(layout.apart, gang.key.namespace, gang.key.name if anchors or self._admitted else "")
            if layout.apart
            else None
        )
        indexes = tuple(index for index, _ in self._sets)
        return Part(indexes, layout.near, anchors, parts, tuple(pools), shunned=shunned)

    def incomplete(self) -> set[int]:
        """Return the sets that cannot start, since their subgroups have too few pods."""
        return {index for each in self._subgroups if not self._complete(each) for index, _ in self._waiting[each]}

    def lack(self) -> str:
        """Return which policy has too few complete subgroups, if any."""
        for index, rule in enumerate(self._layout.subgroups):
            startable = (each for each in self._subgroups if each.rule == index and self._need(each))
            if sum(map(self._complete, startable)) < self._missing(index):
                return f"needs {rule.least} subgroups {rule.name!r} of {rule.size} pods and has fewer"
        return ""

    def _subgroup(self, subgroup: Subgroup) -> Part:
        indexes, near = tuple(index for index, _ in self._waiting[subgroup]), self._layout.subgroups[subgroup.rule].near
        return Part(indexes, near, frozenset(self._nodes.get(subgroup, ())), need=self._need(subgroup))

    def _need(self, subgroup: Subgroup) -> int:
        return max(0, self._layout.subgroups[subgroup.rule].size - self._started[subgroup])

    def _complete(self, subgroup: Subgroup) -> bool:
        return sum(len(self._gang.waiting[key]) for _, key in self._waiting[subgroup]) >= self._need(subgroup)

    def _missing(self, rule: int) -> int:
        started = sum(1 for each in self._started if each and each.rule == rule and not self._need(each))
        return self._layout.subgroups[rule].least - started
