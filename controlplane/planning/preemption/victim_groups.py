"""Groups running work as it can be evicted: a lone pod, a spare pod of a gang, a gang, or a workload."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, KeysView, Sequence
from dataclasses import dataclass, field
from functools import partial

from cache.model.gang import GangKey, GangsKey
from cache.model.pod import Pod
from cache.model.queue import QueueId
from cache.model.reservation import Reservation, Victim
from cache.model.run_time import RunTime
from cache.model.terms import Lifetime, Terms, together
from cache.model.workload import Resizing, Subject, Workload
from cache.state.cluster import ClusterState
from cache.state.jobs.gang import Gang, State

_CAUTIOUS = 0.9


@dataclass(slots=True, eq=False)
class VictimGroup:
    pods: Sequence[Pod]
    queue: QueueId
    seniority: tuple[int, int, int]
    started: int
    version: int
    """Orders groups that started in the same second."""
    terms: Terms
    run_time: RunTime
    workload: Workload | None = None
    spare: bool = False
    """Whether this is a pod that its gang can do without."""
    gangs: Sequence[Gang] = ()
    """The whole gangs that the group consists of, if any."""
    leaving: float | None = None
    """When the group should be gone, if it is leaving already."""
    starting: bool = False
    """Whether some of the group is only assumed, and so cannot be evicted yet."""
    parts: list[str] = field(default_factory=list)
    """The uids that the group is charged under."""

    def __post_init__(self) -> None:
        self.parts[:0] = [*([self.workload.uid] if self.workload else ()), *(pod.uid for pod in self.pods)]

    @property
    def priority(self) -> int:
        return -self.seniority[0]

    @property
    def namespace(self) -> str:
        return self.workload.namespace if self.workload else self.pods[0].namespace

    def rows(self, state: ClusterState) -> Iterator[int]:
        """Yield the node of each of the group's pods and unused node assignments."""
        return (footprint.row for uid in self.parts for footprint, _ in state.footprints_of(uid))

    def ends(self, now: float, part: float = _CAUTIOUS) -> float | None:
        """Return by when this part of such groups have ended: None if that is unknown, and infinity for a service."""
        if self.leaving is not None:
            return self.leaving if self.leaving >= now else None
        started = now if self.starting else self.started
        if (seconds := self.run_time.quantile(part, now - started)) is None:
            return None if self.terms.run_time or self.terms.life is Lifetime.BATCH else math.inf
        return started + seconds


def is_present(state: ClusterState, victim: Victim) -> bool:
    if victim.subject is Subject.POD:
        return victim.uid in state.footprints
    workload = state.workloads.by_uid.get(victim.uid)
    return bool(workload and workload.admission and workload.quota_reserved_version <= victim.version)


def is_victim(state: ClusterState, uid: str) -> bool:
    """Return whether some job's nominated reservation evicts this pod or workload."""
    victims = state.reservations.by_victim.get(uid)
    return victims is not None and any(each.reason and is_present(state, each) for each in victims.values())


def is_leaving(state: ClusterState, uid: str) -> bool:
    return _has_begun_to_leave(state, uid) or is_victim(state, uid)


def is_draining(state: ClusterState, own: Reservation | None) -> bool:
    """Return whether pods still terminate on the nominated nodes. A workload's pods outlast its admission."""
    rows = (state.nodes.rows[node] for node in own.by_node) if own and own.victims else ()
    return any(_has_begun_to_leave(state, uid) for row in rows for uid in state.residents.on_row.get(row, ()))


def _has_begun_to_leave(state: ClusterState, uid: str) -> bool:
    pod, workload = state.pods.get(uid), state.workloads.by_uid.get(uid)
    return bool((pod and pod.terminating) or (workload and workload.evicted_at))


def shunned(state: ClusterState, own: Reservation | None) -> tuple[str, ...]:
    """Return the job's victims whose eviction has not even begun within the timeout."""
    if own is None:
        return ()
    overdue = [each.uid for each in own.victims if each.reason and is_present(state, each) and state.now >= own.until]
    return tuple(dict.fromkeys((*own.shunned, *(uid for uid in overdue if not _has_begun_to_leave(state, uid)))))


def roles_lost(gang: Gang, uids: Iterable[str]) -> Counter[str]:
    members = (gang.members.get(uid) for uid in set(uids))
    return Counter(member.set_key.role for member in members if member and member.state is State.BOUND)


def may_lose(gang: Gang, lost: Counter[str]) -> bool:
    """Return whether the gang meets its minimums without so many pods of each role."""
    if gang.rule is None or not lost:
        return True
    minimums = [(gang.count(State.BOUND) - lost.total(), gang.rule.minimum)]
    minimums += [(gang.count(State.BOUND, role) - lost[role], n) for role, n in gang.rule.role_minimums if lost[role]]
    return not gang.rule.whole and all(left >= minimum for left, minimum in minimums)


class VictimGroups:
    """Collects victim groups, each once however many of its pods are added."""

    def __init__(self, state: ClusterState, left_out: Container[str] = ()) -> None:
        self._state, self._left_out = state, left_out
        self._is_victim = partial(is_victim, state)
        self._known: set[str | GangsKey] = set()
        self._spared: dict[GangKey, Counter[str]] = {}
        self._wholes: dict[str, VictimGroup] = {}
        self._sparable: dict[str, int] = {}
        self.found: list[VictimGroup] = []

    def add(self, uids: Iterable[str]) -> None:
        state = self._state
        for uid in uids:
            if uid in self._known or uid in self._left_out:
                continue
            pod = state.pods.get(uid)
            workload = state.workloads.covering(pod) if pod else state.workloads.by_uid.get(uid)
            if workload and workload.uid in self._left_out:
                continue
            if workload and workload.uid not in self._known and not workload.quota_only:
                self._known.add(workload.uid)
                self.found.append(whole := self._wholes.setdefault(workload.uid, self._workload(workload)))
                self._known.update(() if workload.resizes is Resizing.BY_ROUSE else whole.parts)
            if workload and workload.resizes is Resizing.BY_ROUSE and workload.uid in self._wholes:
                self._add_spare(workload, pod)
            elif pod and not workload and pod.terms.life is not Lifetime.NODE:
                self._add_pod(pod)
            self._known.add(uid)

    def lone(self, pod: Pod, *, spare: bool = False) -> VictimGroup:
        state = self._state
        charge = state.queues.charges.get(pod.uid)
        seniority = -state.gangs.priority_of(pod), pod.created, pod.arrival
        leaving = pod.due_gone if pod.terminating else state.now if self._is_victim(pod.uid) else None
        queue, started = charge.queue if charge else "", pod.started or pod.created
        return VictimGroup(
            (pod,),
            queue,
            seniority,
            started,
            pod.arrival,
            terms := state.terms_of(pod, queue),
            state.run_time_of(pod, terms, queue),
            spare=spare,
            leaving=leaving,
            starting=not pod.node,
        )

    def pod_by_pod(self, whole: VictimGroup) -> list[VictimGroup]:
        """Return each of the group's pods as a spare one, if it has any that it can do without."""
        if whole.workload:
            alone = self._charged_alone(whole.workload) if self._spare_pods(whole.workload, ()) > 0 else ()
            return [self._spare_of(whole, pod) for pod in whole.pods if pod.uid in alone and not pod.membership]
        has_spares = any(gang.rule and gang.count(State.BOUND) > gang.rule.minimum for gang in whole.gangs)
        return [self.lone(pod, spare=True) for pod in whole.pods] if has_spares else []

    def survives(self, whole: VictimGroup, lost: Sequence[str]) -> bool:
        """Return whether the group meets its minimums without these pods."""
        if whole.workload:
            return self._spare_pods(whole.workload, lost) >= 0
        return all(may_lose(gang, roles_lost(gang, lost)) for gang in whole.gangs)

    def _charged_alone(self, workload: Workload) -> KeysView[str]:
        admitted = None if workload.evicted_at else self._state.workloads.admitted.get(workload.uid)
        return (admitted.charged_alone if admitted else {}).keys()

    def _spare_pods(self, workload: Workload, lost: Iterable[str]) -> int:
        """Return by how many pods a Job is above its least parallelism, without these."""
        if not (alone := self._charged_alone(workload)):
            return 0
        template, admission = workload.templates[0], self._state.workloads.admitted[workload.uid].admission
        return min(admission.sets[0].size, template.size) - template.minimum - len(alone & lost)

    def _spare_of(self, whole: VictimGroup, pod: Pod) -> VictimGroup:
        group = self.lone(pod, spare=True)
        group.seniority, group.terms = whole.seniority, whole.terms
        return group

    def _add_spare(self, workload: Workload, pod: Pod | None) -> None:
        """Add a pod of a Job that can run with fewer, while more than its least parallelism would be left."""
        if not (pod and pod.uid in self._charged_alone(workload)) or pod.membership:
            return
        if workload.uid not in self._sparable:
            self._sparable[workload.uid] = self._spare_pods(workload, self._state.reservations.by_victim.keys())
        group = self._spare_of(whole := self._wholes[workload.uid], pod)
        if whole.leaving is None and (group.leaving is not None or self._sparable[workload.uid] > 0):
            self._sparable[workload.uid] -= group.leaving is None
            self.found.append(group)

    def _add_pod(self, pod: Pod) -> None:
        gangs, key = self._state.gangs, self._state.gangs.job_key(pod)
        if isinstance(key, str) or pod.terminating or self._is_victim(pod.uid) or not gangs.rule_of(pod):
            self.found.append(self.lone(pod))
            return
        assert pod.membership
        if key not in self._known:
            self._known.add(key)
            self.found.append(self._gangs(members := gangs.of_job(key)))
            self._spared |= {gang.key: roles_lost(gang, filter(self._is_victim, gang.members)) for gang in members}
        gang = gangs.by_key[pod.membership.gang]
        if pod.node and may_lose(gang, lost := self._spared[gang.key] + Counter([pod.membership.role])):
            self._spared[gang.key] = lost
            self.found.append(self.lone(pod, spare=True))

    def _gangs(self, gangs: list[Gang]) -> VictimGroup:
        members = [m for gang in gangs for m in gang.members.values() if m.state in (State.BOUND, State.ASSUMED)]
        parts = [self.lone(member.pod) for member in members]
        first, last = min(part.started for part in parts), max(part.started for part in parts)
        terms = together([part.terms for part in parts])
        return VictimGroup(
            [member.pod for member in members],
            next((part.queue for part in parts if part.queue), ""),
            min(part.seniority for part in parts),
            first,
            max(part.version for part in parts),
            terms,
            parts[0].run_time._replace(stated=terms.run_time and terms.run_time + last - first),
            gangs=gangs,
            starting=any(part.starting for part in parts),
            parts=[
                each.uid for gang in gangs for each in gang.groups.values() if each.uid in self._state.queues.charges
            ],
        )

    def _workload(self, workload: Workload) -> VictimGroup:
        state = self._state
        pods = [pod for pod in state.workloads.pods_of(workload).values() if state.workloads.covering(pod) is workload]
        leaving: float | None = state.now if self._is_victim(workload.uid) else None
        if workload.evicted_at:
            leaving = max([workload.evicted_at, *(pod.due_gone for pod in pods if pod.terminating)])
        charge = state.queues.charges.get(workload.uid)
        queue, marked = charge.queue if charge else "", {pod.terms for pod in pods}
        terms = state.terms_of(workload, queue)._replace(
            protected=workload.terms.protected or any(each.protected for each in marked),
            notice=max(each.notice for each in (workload.terms, *marked)),
            checkpointed_at=max(each.checkpointed_at for each in (workload.terms, *marked)),
        )
        return VictimGroup(
            pods,
            queue,
            (-workload.priority, workload.created, workload.arrival),
            workload.admitted_at or workload.quota_reserved_at,
            workload.quota_reserved_version,
            terms,
            state.run_time_of(workload, terms, queue),
            workload,
            leaving=leaving,
            starting=workload.admission is None,
        )
