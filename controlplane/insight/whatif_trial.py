"""Runs a copy of a replica's engine until it rests, as if it owned every shard and every victim left at once."""

from collections.abc import Callable, Iterable

from cache.model.gang import JobKey
from cache.model.reservation import Reservation, Victim
from cache.model.workload import Subject
from controlplane.insight.titles import Title, title_of
from controlplane.planning.preemption.victim_groups import is_present
from controlplane.replica import Replica
from controlplane.runtime.pulse import now


class WhatIfRun:
    def __init__(self, replica: Replica) -> None:
        self._state, self._engine = replica.state, replica.engine
        self.started: dict[str, Title] = {}
        """By the uid of each pod or workload that has been given room."""
        self._evicted: dict[JobKey, dict[Title, str]] = {}
        self._time = now()
        replica.members.owners = (replica.members.identity,)
        self._engine.reassign()

    def forget(self) -> None:
        self.started, self._evicted = {}, {}

    def evicted_for(self, keys: Iterable[JobKey]) -> dict[Title, str]:
        """Return the work that is evicted for these jobs, with what each victim would be told."""
        return {title: why for key in keys for title, why in self._evicted.get(key, {}).items()}

    def settle(self, on_claim: Callable[[Reservation], None] = lambda _: None) -> None:
        state, engine = self._state, self._engine
        while True:
            engine.absorb(self._time)
            while (reservations := engine.step(self._time)) is not None:
                for assumed in reservations:
                    self.started[assumed.uid] = title_of(
                        state, state.pods.get(assumed.uid) or state.workloads.by_uid[assumed.uid]
                    )
                    on_claim(assumed)
            doomed = [
                (key, each) for key, reservation in state.reservations.by_job.items() for each in reservation.victims
            ]
            if not sum(self._evict(key, victim) for key, victim in doomed):
                return

    def _evict(self, key: JobKey, victim: Victim) -> bool:
        state = self._state
        record = state.pods.get(victim.uid) or state.workloads.by_uid.get(victim.uid)
        if not (record and is_present(state, victim)):
            return False
        if victim.reason:
            self._evicted.setdefault(key, {})[title_of(state, record)] = victim.message
        if victim.subject is Subject.POD:
            state.remove_pod(victim.uid)
        else:
            for uid in list(state.workloads.pods_of(state.workloads.by_uid[victim.uid])):
                state.remove_pod(uid)
            state.remove_workload(victim.uid)
        return True
