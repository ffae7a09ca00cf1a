"""The classes of one replica's shards, or of its peers', that await their turn, and what requeues the others."""

from typing import Generic

from cache.backlog.hint_index import HintIndex
from cache.backlog.tournament import Order, T, Tournament
from cache.model.job import Job
from cache.state.cluster import ClusterState
from cache.state.journal import Changes


class ActiveQueue(Generic[T]):
    """Ranks the classes that await their turn.

    A requeued class always competes. One that is only called (see `node_hints`) competes while freed room is on offer.
    """

    def __init__(self, state: ClusterState, order: Order) -> None:
        self.index = HintIndex[T](state)
        self._requeued, self._with_called = Tournament[T](state, order), Tournament[T](state, order)

    @property
    def contest(self) -> Tournament[T]:
        return self._with_called if self.index.rooms.on_offer else self._requeued

    def __len__(self) -> int:
        return len(self._with_called)

    def catch_up(self, most: int | None) -> bool:
        """Rank up to `most` new entrants, and return whether all that compete are ranked."""
        if self._requeued.due:
            self._requeued.catch_up(most)
        if self.index.rooms.on_offer:
            self._with_called.catch_up(most)
            if self._with_called.due:
                return False
        return not self._requeued.due

    def requeue(self, entrant: T, job: Job) -> None:
        self._requeued.put(entrant, job)
        self._with_called.put(entrant, job)

    def call(self, entrant: T, job: Job) -> None:
        self._with_called.put(entrant, job)

    def is_only_called(self, entrant: T) -> bool:
        return entrant not in self._requeued

    def rerank(self, entrant: T, job: Job) -> None:
        for tournament in (self._requeued, self._with_called):
            if entrant in tournament:
                tournament.put(entrant, job)

    def discard(self, entrant: T) -> None:
        self._requeued.discard(entrant)
        self._with_called.discard(entrant)

    def follow(self, changes: Changes) -> None:
        self._requeued.follow(changes.queues)
        self._with_called.follow(changes.queues)
