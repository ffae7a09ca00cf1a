"""Delays a new Workload while a better-ranked job has yet to get its own, so that creation order cannot beat rank."""

from dataclasses import replace

from cache.heap import KeyedHeap
from cache.model.workload import Workload
from cache.state.cache import ClusterCache
from controlplane.runtime.pulse import now
from controlplane.runtime.work_queue import Rank
from watchers.workloads.members import Key

_PATIENCE = 3.0  # seconds without a new Workload, after which those still expected delay no others


class Intake:
    def __init__(self, state: ClusterCache) -> None:
        self._state = state
        self._expected = KeyedHeap[Key, Rank]()
        self._expected_since = 0.0
        self._surveyed = False
        """Whether the jobs that existed at start-up have been reconciled."""
        self._delayed: dict[str, Workload] = {}
        self._delayed_by_rank = KeyedHeap[str, Rank]()

    def expect(self, key: Key, rank: Rank | None) -> None:
        """Note that a Workload of this rank is about to be created, or with None that none is."""
        if rank is None:
            self._expected.discard(key)
            return
        if not self._expected:
            self._expected_since = now()
        self._expected.put(key, rank)

    def put(self, workload: Workload) -> None:
        """Put the Workload into the cluster state. A new one that must wait goes in as not pending, until `release`."""
        uid, key = workload.uid, (workload.namespace, workload.name)
        if key in self._expected:
            self._expected.discard(key)
            self._expected_since = now()
        is_new = self._drop(uid) or uid not in self._state.workloads.by_uid
        rank = (-workload.priority, workload.created, workload.arrival or workload.version)
        if is_new and workload.pending and self._must_wait(rank):
            self._delayed[uid] = workload
            self._delayed_by_rank.put(uid, rank)
            workload = replace(workload, pending=False)
        self._state.put_workload(workload)

    def remove(self, uid: str) -> None:
        self._drop(uid)
        self._state.remove_workload(uid)

    def release(self) -> bool:
        """Release the Workloads that need wait no longer, and return whether any were. Call it after a full pass."""
        if not self._surveyed:
            self._surveyed, self._expected_since = True, now()
        if self._expected and now() >= self._expected_since + _PATIENCE:
            self._expected = KeyedHeap()
        delayed_before = len(self._delayed)
        while (first := self._delayed_by_rank.first()) and not self._must_wait(first[0]):
            self._delayed_by_rank.discard(first[1])
            self._state.put_workload(self._delayed.pop(first[1]))
        return len(self._delayed) < delayed_before

    @property
    def deadline(self) -> float | None:
        return self._expected_since + _PATIENCE if self._delayed else None

    def _must_wait(self, rank: Rank) -> bool:
        first = self._expected.first()
        return not self._surveyed or (first is not None and first[0] < rank)

    def _drop(self, uid: str) -> bool:
        self._delayed_by_rank.discard(uid)
        return self._delayed.pop(uid, None) is not None
