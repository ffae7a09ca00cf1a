"""Runs a copy of a replica's engine until it rests, as if it owned every shard and every victim left at once."""

from collections.abc import Callable, Iterable

from cache.model.gang import JobKey
from cache.model.reservation import Reservation, Victim
from cache.model.workload import Subject
from controlplane.insight.titles import Title, title_of
from controlplane.planning.preemption.victim_groups import is_present
from controlplane.replica import Replica
from controlplane.runtime.pulse import now


class Trial:
    def __init__(self, replica: Replica) -> None:
        self._view, self._engine = replica.view, replica.engine
        self.started: dict[str, Title] = {}
        """By the uid of each pod or workload that has been given room."""
        self._evicted: dict[JobKey, dict[Title, str]] = {}
        self._time = now()
        replica.members.owners = (replica.members.identity,)
        self._engine.reassign()

    def forget(self) -> None:
        self.started, self._evicted = {}, {}

    def evicted_for(self, keys: Iterable[JobKey]) -> dict[Title, str]:
        """With what each victim would be told."""
        return {title: why for key in keys for title, why in self._evicted.get(key, {}).items()}

    def settle(self, on_claim: Callable[[Reservation], None] = lambda _: None) -> None:
        view, engine = self._view, self._engine
        while True:
            engine.absorb(self._time)
            while (claims := engine.step(self._time)) is not None:
                for claim in claims:
                    self.started[claim.uid] = title_of(
                        view, view.pods.get(claim.uid) or view.workloads.by_uid[claim.uid]
                    )
                    on_claim(claim)
            doomed = [(key, each) for key, hold in view.reservations.by_job.items() for each in hold.victims]
            if not sum(self._evict(key, victim) for key, victim in doomed):
                return

    def _evict(self, key: JobKey, victim: Victim) -> bool:
        view = self._view
        record = view.pods.get(victim.uid) or view.workloads.by_uid.get(victim.uid)
        if not (record and is_present(view, victim)):
            return False
        if victim.ground:
            self._evicted.setdefault(key, {})[title_of(view, record)] = victim.message
        if victim.subject is Subject.POD:
            view.remove_pod(victim.uid)
        else:
            for uid in list(view.workloads.pods_of(view.workloads.by_uid[victim.uid])):
                view.remove_pod(uid)
            view.remove_workload(victim.uid)
        return True
