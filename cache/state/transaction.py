"""The one way to change the state tentatively: every change is logged, and can be undone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Self

from cache.model.gang import JobKey
from cache.model.node import Node
from cache.model.queue import Demand, Queue, QueueId
from cache.model.reservation import Reservation
from cache.state.cluster import ClusterState
from cache.state.footprint import Footprint
from cache.state.quota.queues import Charge


class _Freed(NamedTuple):
    """What an eviction took out of the state."""

    footprints: list[tuple[Footprint, int]]
    charge: Charge | None


class Transaction:
    """Changes the state in place and keeps an undo log, so that trying something out copies nothing.

    Used as a context manager, a transaction wakes no job and is rolled back on exit, also after an exception.
    Transactions nest, and those that only add and remove charges may also overlap.

    The scheduling cycle has one that it never enters, since its reservations are to wake jobs like any other change.
    Watch events arrive while the ledger is awaited, so those are undone by owner and version.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._undo: list[Callable[[], object]] = []
        self._evicted: dict[str, _Freed] = {}
        self._evictions_logged = False
        self._was_muted = False
        self._reservations: list[tuple[Reservation, bool]] = []
        """Each that was added (True) or ended (False), in order."""

    def __enter__(self) -> Self:
        journal = self._state.journal
        self._was_muted, journal.muted = journal.muted, True
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.rollback()
        finally:
            self._state.journal.muted = self._was_muted

    def checkpoint(self) -> int:
        """Return a point to which `rollback` can go back."""
        self._evictions_logged = False
        return len(self._undo)

    def rollback(self, checkpoint: int = 0) -> None:
        """Undo every change since the checkpoint, the latest first."""
        self._evictions_logged = False
        while len(self._undo) > checkpoint:
            self._undo.pop()()

    def commit(self) -> None:
        """Keep the changes so far. They can no longer be rolled back."""
        self._undo, self._reservations, self._evicted, self._evictions_logged = [], [], {}, False

    def changes(self) -> tuple[list[Reservation], list[Reservation]]:
        """Return the reservations that were added and those that were ended, as the ledger is to store them."""
        last = {each.owner: (each, added) for each, added in self._reservations if not each.is_assumed}
        changes = [*(change for change in self._reservations if change[0].is_assumed), *last.values()]
        return [each for each, added in changes if added], [each for each, added in changes if not added]

    def reserve(self, reservation: Reservation) -> None:
        """Add a reservation, in place of the one that its job had."""
        store = self._state.reservations
        old = None if reservation.is_assumed else store.by_job.get(reservation.owner)
        store.put(reservation)
        self._reservations.append((reservation, True))
        self._undo += self._reservations.pop, partial(store.put, old) if old else partial(store.remove, reservation)

    def release(self, reservation: Reservation) -> None:
        """End a reservation that the state has."""
        self._state.reservations.remove(reservation)
        self._reservations.append((reservation, False))
        self._undo += self._reservations.pop, partial(self._state.reservations.put, reservation)

    def reserve_for(self, key: JobKey, wanted: Reservation | None) -> None:
        """Make this the reservation of a waiting job, or with None end the one that it has."""
        current = self._state.reservations.by_job.get(key)
        if wanted and wanted != current:
            self.reserve(wanted)
        elif current and not wanted:
            self.release(current)

    def charge_node(self, footprint: Footprint, pods: int = 1) -> None:
        """Add pods to a node, or remove them if `pods` is negative."""
        self._state.charge(footprint, pods)
        self._undo.append(partial(self._state.charge, footprint, -pods))

    def charge_quota(self, queue: QueueId, demand: Demand, times: int = 1) -> None:
        """Take quota from a queue, or give it back if `times` is negative."""
        self._state.queues.reserve(queue, demand, times)
        self._undo.append(partial(self._state.queues.reserve, queue, demand, -times))

    def lift(self, reservations: Iterable[Reservation], *, nodes: bool = True) -> None:
        """Make what these reservations keep available. Without `nodes`, only their quota is."""
        lift = self._state.reservations.lift
        for reservation in reservations:
            lift(reservation, 1, nodes=nodes)
            self._undo.append(partial(lift, reservation, -1, nodes=nodes))

    def evict(self, uid: str, *, nodes: bool = True) -> None:
        """Free what a pod or a workload uses, unless that is done already. Without `nodes`, free only its quota."""
        if uid not in self._evicted:
            self._log_evictions()
            freed = _Freed(self._state.footprints_of(uid) if nodes else [], self._state.queues.charges.get(uid))
            self._evicted[uid] = freed
            self._charge_freed(freed, -1)

    def restore(self, uid: str) -> None:
        """Put back what `evict` has freed."""
        self._log_evictions()
        self._charge_freed(self._evicted.pop(uid), 1)

    def override_node(self, node: Node) -> None:
        """Add a node, or replace the one of that name."""
        nodes = self._state.nodes
        old = nodes.get(node.name)
        undo = partial(nodes.put, old) if old else partial(nodes.withdraw, node.name, node.name in nodes.rows)
        self._undo += self._state.queues.follow_nodes, undo
        nodes.put(node)
        self._state.queues.follow_nodes()

    def override_queues(self, edited: Mapping[QueueId, Queue]) -> None:
        """Replace these queues in the tree."""
        queues, setup = self._state.queues, self._state.queues.setup
        self._undo.append(partial(queues.configure, setup))
        queues.configure(setup._replace(queues={**setup.queues, **edited}))

    def override_boosts(self, boosts: Mapping[QueueId, Demand]) -> None:
        """Replace the quota that bookings add."""
        self._undo.append(partial(self._state.queues.boost, self._state.queues.boosts))
        self._state.queues.boost(boosts)

    def _log_evictions(self) -> None:
        """Log the set of victims once for each checkpoint. A search changes it often, and need not replay that."""
        if not self._evictions_logged:
            self._evictions_logged = True
            self._undo.append(partial(self._reset_evictions, dict(self._evicted)))

    def _reset_evictions(self, wanted: dict[str, _Freed]) -> None:
        for sign, these, others in ((1, self._evicted, wanted), (-1, wanted, self._evicted)):
            for uid, freed in reversed(these.items()):
                if others.get(uid) is not freed:
                    self._charge_freed(freed, sign)
        self._evicted = wanted

    def _charge_freed(self, freed: _Freed, sign: int) -> None:
        for footprint, pods in freed.footprints:
            self._state.charge(footprint, sign * pods)
        if freed.charge:
            self._state.queues.reserve(freed.charge.queue, freed.charge.demand, sign)


@contextmanager
def lifted(state: ClusterState, reservations: Iterable[Reservation], *, nodes: bool = True) -> Iterator[Transaction]:
    """Open a transaction in which these reservations keep nothing. See `Transaction.lift`."""
    with Transaction(state) as transaction:
        transaction.lift(reservations, nodes=nodes)
        yield transaction
