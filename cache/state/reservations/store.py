"""The store of all reservations, which indexes them and charges them like running work."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from cache.model.gang import JobKey
from cache.model.hints import Topic
from cache.model.pod import Pod
from cache.model.reservation import Reservation, ReservationKind, Victim
from cache.model.workload import Subject, Workload
from cache.state.counts import bump, drop_from
from cache.state.footprint import Footprint
from cache.state.journal import Journal
from cache.state.nodes.table import Columns, NodeTable
from cache.state.quota.queues import Queues
from cache.state.reservations.admitted import NodeAssignments

_FEW_NODES = 4  # Up to so many are quicker to lift one by one.


class Reservations:
    """Each kind has an index of its own, because each ends in its own way.

    An assumed or peer reservation is charged under its owner's uid, so that the pod takes the charge over once it is
    bound, and nothing seems to come free in between. `on_assumed` does that. The other kinds are charged here.
    """

    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        queues: Queues,
        charge: Callable[[Footprint, int], None],
        record_of: Callable[[str], Pod | Workload | None],
    ) -> None:
        self._journal, self._nodes, self._queues, self._charge = journal, nodes, queues, charge
        self._record_of = record_of
        self.on_assumed: Callable[[str], None] = lambda _: None
        self.on_waiting: Callable[[Reservation], None] = lambda _: None

        self.assumed: dict[str, Reservation] = {}
        self.outdated: dict[str, Reservation] = {}
        """The assumed ones whose pod has changed without being bound. They keep their capacity until released."""
        self.unseen: dict[str, Reservation] = {}
        """The assumed ones for a version of their object that the watch is yet to show."""
        self.peer: dict[str, Reservation] = {}
        self.admitted: dict[str, dict[str, NodeAssignments]] = {}
        """By the workload's uid and the pod set's name."""
        self.by_job: dict[JobKey, Reservation] = {}
        """The reservations of waiting jobs: nominated and backfill ones. The indexes below are over these."""
        self.backfill: dict[JobKey, Reservation] = {}
        """Without those of other schedulers' pods."""
        self.moved: dict[str, dict[JobKey, Reservation]] = {}
        """By the uid of the workload or the controller that they are for."""
        self.entangled: dict[JobKey, Reservation] = {}
        self.by_victim: dict[str, dict[JobKey, Victim]] = {}
        self.on_node: dict[str, int] = {}
        self._columns: dict[JobKey, tuple[NDArray[np.intp], Columns]] = {}
        """The rows and requests of the large ones that take nothing else."""
        self._made_after: dict[JobKey, int] = {}
        self._reached = dict.fromkeys(Subject, 0)

    def put(self, new: Reservation) -> None:
        """Add a reservation in place of its owner's earlier one. Replaying an older assumed one changes nothing."""
        if new.kind is ReservationKind.ASSUMED:
            known = self.assumed.get(uid := new.uid)
            if known is None or (known.expires, known.version) < (new.expires, new.version):
                self.assumed[uid] = new
                self.peer.pop(uid, None)
                self.review(uid, self._record_of(uid))
                self.on_assumed(uid)
        elif new.kind is ReservationKind.PEER:
            self.peer[new.uid] = new
            self.on_assumed(new.uid)
        else:
            self._replace(new.owner, new)

    def remove(self, old: Reservation) -> None:
        """End the owner's reservation of this kind, unless it is an assumed one for a later version of the object."""
        if old.kind is ReservationKind.ASSUMED:
            if (known := self.assumed.get(old.uid)) and known.version <= old.version:
                self.forget(old.uid)
                self.on_assumed(old.uid)
        elif old.kind is ReservationKind.PEER:
            self.peer.pop(old.uid, None)
            self.on_assumed(old.uid)
        else:
            self._replace(old.owner, None)

    def assumed_for(self, uid: str) -> Reservation | None:
        """Return the assumed or peer reservation of a pod or a workload."""
        return self.assumed.get(uid) or self.peer.get(uid)

    def admitted_for(self, uid: str) -> Reservation:
        """Return what an admitted workload keeps on nodes for pods that have yet to come."""
        nodes = (each for assigned in self.admitted.get(uid, {}).values() for each in assigned.assignments())
        return Reservation(ReservationKind.ADMITTED, uid, tuple(nodes))

    def unused(self) -> Iterator[Reservation]:
        """Yield the reservations whose capacity no pod is about to be bound to: all but assumed and peer ones."""
        yield from list(self.by_job.values())
        yield from map(self.admitted_for, list(self.admitted))

    def in_ledger(self) -> list[Reservation]:
        """Return the reservations that replicas share."""
        return [*self.assumed.values(), *self.by_job.values()]

    def footprints(self, reservation: Reservation) -> Iterator[tuple[Footprint, int]]:
        """Yield what the reservation takes up on nodes, each with a count."""
        for node, requests, allocations, volumes, _, times, shape, matches in reservation.nodes:
            row = self._nodes.row(node)
            for given in allocations:
                yield Footprint(row, (), allocations=given), 1
            yield Footprint(row, requests, shape, matches, volumes), times

    def charge(self, reservation: Reservation, sign: int, *, nodes: bool = True) -> None:
        """Charge a reservation to its queues and nodes, or with `sign` -1 take the charge off."""
        for footprint, times in self.footprints(reservation) if nodes else ():
            self._charge(footprint, sign * times)
        for queue, demand in reservation.quota:
            self._queues.reserve(queue, demand, sign)

    def lift(self, reservation: Reservation, sign: int, *, nodes: bool) -> None:
        """Make what a reservation keeps available for a trial, or with `sign` -1 take it back."""
        if nodes and reservation.owner in self._columns and self.by_job[reservation.owner] is reservation:
            self._nodes.lift(*self._columns[reservation.owner], sign)
            nodes = False
        self.charge(reservation, -sign, nodes=nodes)

    def review(self, uid: str, record: Pod | Workload | None) -> None:
        """Compare an assumed reservation with what the watch shows of its owner, and end it once that is settled."""
        if uid not in self.assumed and uid not in self.peer:
            return
        assumed = self.assumed.get(uid)
        if isinstance(record, Pod) and (record.node or record.finished):
            self.forget(uid)
        elif isinstance(record, Workload) and record.version > (assumed or self.peer[uid]).version:
            self.forget(uid)  # Whether or not the write was made, the workload now speaks for itself.
        elif assumed:
            self.unseen.pop(uid, None)
            self.outdated.pop(uid, None)
            if record and record.version > assumed.version and not assumed.expires:
                self.outdated[uid] = assumed
            elif record is None and assumed.version <= self._reached[assumed.subject]:
                self.forget(uid)
            elif record is None or record.version < assumed.version:
                self.unseen[uid] = assumed

    def reach(self, version: int, subject: Subject = Subject.POD) -> None:
        """Note that a watch has delivered everything up to this version, so an owner that is still unknown is gone."""
        self._reached[subject] = version
        for uid in [uid for uid, each in self.unseen.items() if each.subject is subject and each.version <= version]:
            self.review(uid, self._record_of(uid))
            self.on_assumed(uid)

    def forget(self, uid: str) -> None:
        """Drop an assumed or peer reservation. The caller brings its owner's charge up to date."""
        for index in (self.assumed, self.peer, self.outdated, self.unseen):
            index.pop(uid, None)

    def is_up_to_date(self, key: JobKey) -> bool:
        """Return whether nothing but reservations has changed since this waiting job's did."""
        return self._made_after.get(key) == self._journal.events

    def victim_changed(self, uid: str) -> None:
        for key in self.by_victim.get(uid, ()):
            self._journal.signal(Topic.VICTIM, key)

    def _replace(self, key: JobKey, new: Reservation | None) -> None:
        if (old := self.by_job.get(key)) == new:
            return
        self._index(key, old, new)
        with self._journal.uncounted():
            if not (old and new and old._replace(until=new.until) == new):
                for each, sign in ((new, 1), (old, -1)):
                    if each:
                        self.charge(each, sign)
                        for assignment in each.nodes:
                            bump(self.on_node, assignment.node, sign)
                self._journal.signal(Topic.ANY_RESERVATION)
            self._journal.signal(Topic.RESERVATION, key)
            self._journal.job(key)

    def _index(self, key: JobKey, old: Reservation | None, new: Reservation | None) -> None:
        if old:
            del self.by_job[key], self._made_after[key]
            self._columns.pop(key, None)
            self.backfill.pop(key, None)
            self.entangled.pop(key, None)
            drop_from(self.moved, old.mover, key)
            for victim in old.victims:
                drop_from(self.by_victim, victim.uid, key)
        if new:
            self.by_job[key], self._made_after[key] = new, self._journal.events
            self.on_waiting(new)
            if len(new.nodes) > _FEW_NODES and not any(each.allocations for each in new.nodes):
                self._columns[key] = self._as_columns(new)
            if any(each.entangled for each in new.nodes):
                self.entangled[key] = new
            if new.kind is ReservationKind.BACKFILL and not new.foreign:
                self.backfill[key] = new
            if new.mover:
                self.moved.setdefault(new.mover, {})[key] = new
            for victim in new.victims:
                self.by_victim.setdefault(victim.uid, {})[key] = victim

    def _as_columns(self, reservation: Reservation) -> tuple[NDArray[np.intp], Columns]:
        requests = [dict(each.requests) for each in reservation.nodes]
        columns = {
            name: np.array([each.get(name, 0) for each in requests], np.int64) for name in set().union(*requests)
        }
        return np.array([self._nodes.row(each.node) for each in reservation.nodes], np.intp), columns
