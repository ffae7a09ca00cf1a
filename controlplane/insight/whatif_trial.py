"""Runs a copy of a replica's engine until it rests, as if it owned every shard and every victim left at once."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from cache.model.gang import JobKey
from cache.model.pod import Phase, Pod
from cache.model.reservation import Reservation
from cache.model.workload import Subject, Workload
from cache.state.amendments import as_it_runs, pods_to_give_up
from controlplane.insight.titles import Title, title_of
from controlplane.planning.preemption.victim_groups import is_present
from controlplane.replica import Replica
from controlplane.runtime.pulse import now
from watchers.api.protocol import Object

_MOST_REQUEUES = 3
"""Of one job, so that a run ends whatever the queues' policies are."""


class Eviction(NamedTuple):
    why: str
    by: JobKey | None
    """The job that preempts, if one does."""
    pods: dict[str, Pod]
    """Those that it loses, by uid."""


def _runs(pod: Pod) -> bool:
    return bool(pod.node) and not (pod.finished or pod.terminating)


class WhatIfRun:
    def __init__(self, replica: Replica) -> None:
        self._state, self._engine = replica.state, replica.engine
        self.started: dict[str, Title] = {}
        """By the uid of each pod or workload that has been given room."""
        self.evicted: dict[Title, Eviction] = {}
        self._requeues: dict[str, int] = {}
        self._time = now()
        replica.members.owners = (replica.members.identity,)
        self._engine.reassign()

    def forget(self) -> None:
        self.started, self.evicted = {}, {}

    def settle(self, on_start: Callable[[Reservation], None] = lambda _: None) -> None:
        state, engine = self._state, self._engine
        while True:
            engine.absorb(self._time)
            while (reservations := engine.step(self._time)) is not None:
                for assumed in reservations:
                    record = state.pods.get(assumed.uid) or state.workloads.by_uid[assumed.uid]
                    self.started[assumed.uid] = title_of(state, record)
                    on_start(assumed)
            victims = ((key, each) for key, made in state.reservations.by_job.items() for each in made.victims)
            if not (present := [(key, victim) for key, victim in victims if is_present(state, victim)]):
                return
            for key, victim in present:
                if is_present(state, victim):
                    record = state.pods.get(victim.uid) or state.workloads.by_uid[victim.uid]
                    if isinstance(record, Pod) and (workload := state.workloads.covering(record)):
                        self._shrink(workload)
                    self.evict([record], victim.message, key)

    def _shrink(self, workload: Workload) -> None:
        """Take the places of the pods that are victims out of the admission, as the evictor does first."""
        if victims := pods_to_give_up(self._state, workload):
            self._state.put_workload(replace(workload, admission=as_it_runs(self._state, workload, victims)))

    def evict(self, records: Iterable[Pod | Workload], why: str, by: JobKey | None = None) -> None:
        """Take the work off its nodes, and have it wait again if it would. Without `why` it was leaving anyway."""
        for record in records:
            if why:
                self.note_eviction(record, why, by)
            self.remove(record)
            if why and (times := self._requeues.get(record.uid, 0)) < _MOST_REQUEUES:
                self._requeues[self._requeue(record)] = times + 1

    def note_eviction(self, record: Pod | Workload, why: str, by: JobKey | None = None) -> None:
        state = self._state
        pods = [record] if isinstance(record, Pod) else state.workloads.pods_of(record).values()
        eviction = self.evicted.setdefault(title_of(state, record), Eviction(why, by, {}))
        eviction.pods.update((pod.uid, pod) for pod in pods if _runs(pod))

    def losses(self) -> dict[Title, Object]:
        """Return, for each victim, how many of its running pods it loses and keeps, and whether it gets room again."""
        lost = {uid: pod for each in self.evicted.values() for uid, pod in each.pods.items()}
        namespaces, again = {pod.namespace for pod in lost.values()}, set(self.started.values())
        near = (pod for pod in self._state.pods.values() if pod.namespace in namespaces and pod.uid not in lost)
        kept = Counter(title_of(self._state, pod) for pod in near if _runs(pod))
        return {
            title: {"lostPods": len(each.pods), "keptPods": kept[title], "restarts": title in again}
            for title, each in self.evicted.items()
        }

    def remove(self, record: Pod | Workload) -> None:
        state = self._state
        if isinstance(record, Pod):
            state.remove_pod(record.uid)
            return
        for uid in list(state.workloads.pods_of(record)):
            state.remove_pod(uid)
        state.remove_workload(record.uid)

    def _requeue(self, record: Pod | Workload) -> str:
        """Put back what follows the work, and return its uid. A pod that nobody owns is gone for good."""
        uid = f"{record.uid}+"
        if isinstance(record, Pod):
            if record.owner and record.ours and not (record.pod_set or record.terminating):
                self._state.put_pod(replace(record, uid=uid, node="", phase=Phase.PENDING, started=0, allocations=()))
        elif record.subject is Subject.WORKLOAD:
            waiting = replace(record, uid=uid, admission=None, pending=True, quota_reserved_at=0, admitted_at=0)
            self._state.put_workload(replace(waiting, evicted_at=0, requeued_at=int(self._state.now)))
        return uid
