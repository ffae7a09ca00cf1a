"""Workloads, what each is charged, and the pods that run on its grant."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cache.heap import Ranking, pop_due
from cache.model.pod import Pod
from cache.model.queue import JOBS, Demand, QueueId, QueueRef, Via, tenant_of
from cache.model.shape import shape
from cache.model.workload import Grant, Subject, Workload
from cache.state.counts import drop_from
from cache.state.footprint import Footprint
from cache.state.jobs.admitted import Tenure, charged
from cache.state.journal import Journal
from cache.state.nodes.table import NodeTable
from cache.state.quota.queues import Charge, Queues
from cache.state.reservations.admitted import Seats
from cache.state.reservations.store import Reservations

_Name = tuple[str, str]


class Workloads:
    """Methods that change how other pods are charged or placed add them to `unsettled`."""

    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        queues: Queues,
        reservations: Reservations,
        charge: Callable[[Footprint, int], None],
        unsettled: dict[str, None],
        hold_timeout: float,
    ) -> None:
        self._journal, self._queues, self._unsettled, self._hold_timeout = journal, queues, unsettled, hold_timeout
        self._new_seats, self._reserved = partial(Seats, nodes, charge), reservations.admitted
        self.by_uid: dict[str, Workload] = {}
        self.by_ref: dict[QueueRef, dict[str, Workload]] = {}
        self.tenures: dict[str, Tenure] = {}
        self.paused: set[Subject] = set()
        self._by_name: dict[_Name, dict[str, Workload]] = {}
        self._pods: dict[_Name, dict[str, Pod]] = {}
        self._by_owner: dict[str, dict[str, Workload]] = {}
        self._deadlines = Ranking[str, float]()
        self._reopened: dict[str, None] = {}
        self._tree_version = queues.version
        self._expired: list[str] = []

    def pause(self, subject: Subject, paused: bool) -> None:
        if paused != (subject in self.paused):
            self.paused ^= {subject}
            for uid in self.by_uid:
                self._journal.job(uid)

    def file(self, uid: str, new: Workload | None) -> None:
        old = self.by_uid.pop(uid, None)
        if old and old.subject is Subject.WORKLOAD:
            drop_from(self.by_ref, old.queue, uid)
            drop_from(self._by_name, (old.namespace, old.name), uid)
            if new is None:
                self._end(uid, old)
        if new:
            self.by_uid[uid] = new
            if new.subject is Subject.WORKLOAD:
                self.by_ref.setdefault(new.queue, {})[uid] = new
                self._by_name.setdefault((new.namespace, new.name), {})[uid] = new
        for each in filter(None, (old, new)):
            self._queues.touch(each.queue)
        self._file_by_owner(uid, old, new)

    def settle(self, uid: str, claimed: Grant | None) -> None:
        """Brings the charge and the seats in line with the record, or with a claim that is newer."""
        workload = self.by_uid.get(uid)
        grant = claimed or (workload and workload.grant)
        if workload and workload.subject is Subject.WORKLOAD:
            self._follow_grant(workload, grant or None, claimed=claimed is not None)
        charge = None
        if grant and (queue := self._home(grant, workload)) and not (workload and self._is_prepaid(workload)):
            tenant, priority = (tenant_of(workload.queue), workload.priority) if workload else ("", 0)
            charge = Charge(queue, tenant, priority, charged(grant, workload, self.tenures.get(uid)))
        self._queues.put_charge(uid, charge)

    def charged(self, workload: Workload) -> Demand:
        total = charged(workload.grant, workload, self.tenures.get(workload.uid)) if workload.grant else ()
        return tuple(each for each in total if each[0] != JOBS)

    def as_asked(self, workload: Workload) -> Workload:
        """The PodGroup of a job that has a Workload asks for nothing: that Workload pays for the same pods."""
        if not self._is_prepaid(workload):
            return workload
        free = tuple(each._replace(pod=replace(each.pod, shape=shape(()))) for each in workload.templates)
        return replace(workload, templates=free)

    def pods_of(self, workload: Workload) -> dict[str, Pod]:
        """All that name it, whether or not it covers them."""
        return self._pods.get((workload.namespace, workload.name), {})

    def named_by(self, pod: Pod) -> Workload | None:
        named = self._by_name.get((pod.namespace, pod.seat.workload)) if pod.seat else None
        return next(reversed(named.values())) if named else None

    def covering(self, pod: Pod) -> Workload | None:
        workload = self.named_by(pod)
        tenure = workload and self.tenures.get(workload.uid)
        return workload if tenure and pod.seat and pod.uid in tenure.covered.get(pod.seat.template, ()) else None

    def seats_of(self, pod: Pod) -> Seats | None:
        workload = self.covering(pod)
        seats = self.tenures[workload.uid].seats.get(pod.seat.template) if workload and pod.seat else None
        return seats if seats and seats.held else None

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is where it is bound or claimed."""
        assert pod.seat
        self._pods.setdefault((pod.namespace, pod.seat.workload), {})[pod.uid] = pod
        workload, template = self.named_by(pod), pod.seat.template
        tenure = workload and self.tenures.get(workload.uid)
        granted = next((each for each in tenure.grant.sets if each.name == template), None) if tenure else None
        if not (workload and tenure and granted and granted.size):
            return
        # A grant that is only claimed has no time, and no pod yet. It can fall in the second of an evicted pod.
        made_since = 0 < tenure.granted_at <= pod.created - pod.terminating
        of_this_run = made_since or not (pod.finished or pod.terminating)
        covered = tenure.covered.setdefault(template, {})
        if pod.finished or (pod.terminating and not pod.node):
            self._uncover(workload, tenure, pod)
        elif pod.uid in covered or (of_this_run and len(covered) < granted.size):
            covered[pod.uid] = None
            drop_from(tenure.surplus, template, pod.uid)
            if tenure.growth.put(pod, granted):
                self._recharge(workload)
        elif of_this_run:
            tenure.surplus.setdefault(template, {})[pod.uid] = None
        tenure.came |= of_this_run and not pod.gated
        if seats := tenure.seats.get(template):
            if node and pod.uid in covered:
                seats.take(pod, node)
            elif not pod.node:
                seats.give_back(pod.uid)
            elif pod.finished and pod.uid not in tenure.ended and (of_this_run or pod.uid in seats.taken):
                tenure.ended.add(pod.uid)
                self._reopen(workload, seats, pod)

    def remove_pod(self, pod: Pod) -> None:
        assert pod.seat
        drop_from(self._pods, (pod.namespace, pod.seat.workload), pod.uid)
        if (workload := self.named_by(pod)) and (tenure := self.tenures.get(workload.uid)):
            tenure.ended.discard(pod.uid)
            if (seats := tenure.seats.get(pod.seat.template)) and pod.uid in seats.taken:
                if pod.node:
                    self._reopen(workload, seats, pod)
                else:
                    seats.give_back(pod.uid)
            self._uncover(workload, tenure, pod)

    def expire(self, now: float) -> None:
        """Catches up with the clock, and with the queue tree."""
        if self._tree_version != self._queues.version:
            self._tree_version = self._queues.version
            self._unsettled |= {uid: None for uid in self.tenures if self.by_uid[uid].queue.via is not Via.LOCAL_QUEUE}
        while self._reopened:
            uid = self._reopened.popitem()[0]
            self.tenures[uid].reopened_at = now
            self._deadlines.put(uid, now + self._hold_timeout)
        for uid in pop_due(self._deadlines, now) if self.tenures else ():
            tenure = self.tenures[uid]
            tenure.expired = True
            self._lapse(tenure, self.by_uid[uid])
            self._expired.append(uid)

    def next_deadline(self) -> float | None:
        first = self._deadlines.first()
        return first[0] if first else None

    def take_expired(self) -> list[str]:
        expired, self._expired = self._expired, []
        return expired

    def pods_never_came(self, uid: str) -> bool:
        tenure = self.tenures.get(uid)
        return tenure is not None and tenure.expired and not tenure.came

    def _follow_grant(self, workload: Workload, grant: Grant | None, *, claimed: bool) -> None:
        tenure = self.tenures.get(workload.uid)
        granted_at = 0 if claimed else workload.granted_at
        if tenure and (tenure.grant != grant or tenure.granted_at not in (0, granted_at)):
            self._end(workload.uid, workload)
            tenure = None
        if grant is None:
            return
        templates = {template.name: template for template in workload.templates}
        if tenure is None:
            tenure = self.tenures[workload.uid] = Tenure(grant, granted_at)
            for each in grant.sets:
                if each.nodes and each.name in templates:
                    tenure.seats[each.name] = self._new_seats(each, templates[each.name].pod)
                    self._reserved[workload.uid] = tenure.seats
            self._unsettled |= dict.fromkeys(self.pods_of(workload))
        tenure.granted_at = granted_at
        if (workload.evicted_at and not claimed) or not tenure.seats.keys() <= templates.keys():
            self._close_seats(tenure, workload)
        for name, seats in tenure.seats.items():
            seats.restate(templates[name].pod, templates[name].size)
        if tenure.holds_seats and workload.admitted_at and not claimed:
            self._deadlines.put(workload.uid, max(workload.admitted_at, tenure.reopened_at) + self._hold_timeout)

    def _home(self, grant: Grant, workload: Workload | None) -> QueueId:
        """As with pods, the charge for an elastic quota follows the namespace when the tree is edited."""
        if workload is None or workload.subject is Subject.GROUP or workload.queue.via is Via.LOCAL_QUEUE:
            return grant.queue
        for ref in (workload.queue, None):
            if (route := self._queues.direct(ref, workload.namespace)) and route.queue:
                return route.queue
        return grant.queue

    def _is_prepaid(self, workload: Workload) -> bool:
        siblings = self._by_owner.get(workload.owner, {}).values() if workload.subject is Subject.GROUP else ()
        return any(each.subject is Subject.WORKLOAD for each in siblings)

    def _file_by_owner(self, uid: str, old: Workload | None, new: Workload | None) -> None:
        before, after = old.owner if old else "", new.owner if new else ""
        drop_from(self._by_owner, before, uid)
        if new and after:
            self._by_owner.setdefault(after, {})[uid] = new
        for owner in (before, after) if before != after else ():
            self._unsettled |= {other: None for other in self._by_owner.get(owner, ()) if other != uid}

    def _recharge(self, workload: Workload) -> None:
        self._unsettled[workload.uid] = None
        self._queues.touch(workload.queue)

    def _reopen(self, workload: Workload, seats: Seats, pod: Pod) -> None:
        if seats.reopen(pod):
            self._reopened[workload.uid] = None
            if not seats.held:
                seats.held = True
                self._unsettle_waiting(workload)

    def _uncover(self, workload: Workload, tenure: Tenure, pod: Pod) -> None:
        assert pod.seat
        if tenure.growth.remove(pod.uid):
            self._recharge(workload)
        template = pod.seat.template
        drop_from(tenure.surplus, template, pod.uid)
        if pod.uid in tenure.covered.get(template, ()):
            del tenure.covered[template][pod.uid]
            if template in tenure.surplus:
                following = next(iter(tenure.surplus[template]))
                drop_from(tenure.surplus, template, following)
                tenure.covered[template][following] = self._unsettled[following] = None

    def _unsettle_waiting(self, workload: Workload) -> None:
        self._unsettled |= {uid: None for uid, pod in self.pods_of(workload).items() if not pod.node}

    def _lapse(self, tenure: Tenure, workload: Workload) -> None:
        self._deadlines.discard(workload.uid)
        self._reopened.pop(workload.uid, None)
        if tenure.holds_seats:
            self._unsettle_waiting(workload)
        for seats in tenure.seats.values():
            seats.lapse()

    def _close_seats(self, tenure: Tenure, workload: Workload) -> None:
        self._lapse(tenure, workload)
        tenure.seats = {}
        self._reserved.pop(workload.uid, None)

    def _end(self, uid: str, workload: Workload) -> None:
        if tenure := self.tenures.pop(uid, None):
            self._close_seats(tenure, workload)
            self._unsettled |= dict.fromkeys(self.pods_of(workload))
