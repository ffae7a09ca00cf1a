"""Ends the reservations of jobs that no longer wait, and follows the nominations of other schedulers."""

from collections.abc import Callable

from cache.model.gang import JobKey
from cache.model.reservation import NodeAssignment, Reservation, ReservationKind
from cache.state.cluster import ClusterState
from cache.state.transaction import Transaction


class StaleReservations:
    def __init__(self, state: ClusterState, owns: Callable[[str], bool]) -> None:
        self._state, self._owns = state, owns
        self._stale: dict[JobKey, tuple[str, Reservation | None]] = {}
        """For each job whose reservation is out of date: its shard, and what the reservation should be."""

    @property
    def any(self) -> bool:
        """Whether any reservation in this replica's shards is out of date."""
        return bool(self._stale) and any(self._owns(shard) for shard, _ in self._stale.values())

    def review(self, key: JobKey, *, waits: bool) -> None:
        current = self._state.reservations.by_job.get(key)
        is_kept = waits or (current and current.mover and self._state.now < current.until)
        wanted = current if is_kept else self._for_foreign_pod(key, current)
        if wanted != current and (either := wanted or current):
            self._stale[key] = either.shard, wanted
        else:
            self._stale.pop(key, None)

    def correct(self, transaction: Transaction) -> None:
        for key, (shard, wanted) in list(self._stale.items()):
            if self._owns(shard):
                del self._stale[key]
                transaction.reserve_for(key, wanted)

    def _for_foreign_pod(self, key: JobKey, current: Reservation | None) -> Reservation | None:
        """Return the nomination of another scheduler's waiting pod, or else the backfill reservation that it has."""
        state = self._state
        pod = state.pods.get(key) if isinstance(key, str) else None
        if (
            pod is None
            or pod.ours
            or pod.terminating
            or pod.uid in state.footprints
            or state.workloads.assignments_of(pod)
        ):
            return None
        if not pod.nominated:
            return current if current and current.kind is ReservationKind.BACKFILL else None
        nodes, rank = (NodeAssignment(pod.nominated, pod.shape.requests),), (-pod.priority, 0, 0)  # Age cannot pass it.
        kind = ReservationKind.NOMINATED
        return Reservation(kind, key, nodes, shard=pod.namespace, rank=rank, made=pod.created, foreign=True)
