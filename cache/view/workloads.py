"""Workloads, what each is charged, and the pods that run on its grant."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from cache.backlog.ranking import Ranking, pop_due
from cache.model.pod import Pod
from cache.model.queue import JOBS, NO_FLAVOR, Demand, QueueRef, Stock, demand, tenant_of
from cache.model.workload import Grant, Subject, Workload
from cache.view.changes import Journal
from cache.view.counts import bump, drop_from
from cache.view.footprint import Footprint
from cache.view.nodes import NodeTable
from cache.view.queues import Charge, Queues
from cache.view.seats import Seats

_Name = tuple[str, str]


@dataclass(slots=True)
class Tenure:
    """One grant, from its claim until it is given up."""

    grant: Grant
    granted_at: int
    seats: dict[str, Seats] = field(default_factory=dict)
    """By template, while they are held."""
    covered: dict[str, dict[str, None]] = field(default_factory=dict)
    """By template, the live pods that run on the grant. Any beyond its size are ordinary pods."""
    surplus: dict[str, dict[str, None]] = field(default_factory=dict)
    came: bool = False
    expired: bool = False


class Workloads:
    """Methods that change how other pods are charged or placed add them to `unsettled`."""

    def __init__(
        self,
        journal: Journal,
        nodes: NodeTable,
        queues: Queues,
        charge: Callable[[Footprint, int], None],
        unsettled: dict[str, None],
        hold_timeout: float,
    ) -> None:
        self._journal, self._queues, self._unsettled, self._hold_timeout = journal, queues, unsettled, hold_timeout
        self._new_seats = partial(Seats, nodes, charge)
        self.by_uid: dict[str, Workload] = {}
        self.by_ref: dict[QueueRef, dict[str, Workload]] = {}
        self.tenures: dict[str, Tenure] = {}
        self.paused: set[Subject] = set()
        self._by_name: dict[_Name, dict[str, Workload]] = {}
        self._pods: dict[_Name, dict[str, Pod]] = {}
        self._deadlines = Ranking[str, float]()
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

    def settle(self, uid: str, claimed: Grant | None, namespace: str) -> None:
        """Brings the charge and the seats in line with the record, or with a claim that is newer."""
        workload = self.by_uid.get(uid)
        grant = claimed or (workload and workload.grant)
        charge = None
        if grant and grant.queue:
            tenant = tenant_of(workload.queue) if workload else namespace
            charge = Charge(grant.queue, tenant, workload.priority if workload else 0, _charged(grant, workload))
        self._queues.put_charge(uid, charge)
        if workload and workload.subject is Subject.WORKLOAD:
            self._follow_grant(workload, grant or None, claimed=claimed is not None)

    def charged(self, workload: Workload) -> Demand:
        return tuple(each for each in _charged(workload.grant, workload) if each[0] != JOBS) if workload.grant else ()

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
        return self.tenures[workload.uid].seats.get(pod.seat.template) if workload and pod.seat else None

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is where it is bound or claimed."""
        assert pod.seat
        self._pods.setdefault((pod.namespace, pod.seat.workload), {})[pod.uid] = pod
        workload, template = self.named_by(pod), pod.seat.template
        tenure = workload and self.tenures.get(workload.uid)
        size = next((each.size for each in tenure.grant.sets if each.name == template), 0) if tenure else 0
        if not tenure or not size:
            return
        of_this_run = pod.created >= tenure.granted_at or not (pod.finished or pod.terminating)
        covered = tenure.covered.setdefault(template, {})
        if pod.finished or (pod.terminating and not pod.node):
            self._uncover(tenure, pod)
        elif pod.uid in covered or (of_this_run and len(covered) < size):
            covered[pod.uid] = None
            drop_from(tenure.surplus, template, pod.uid)
        elif of_this_run:
            tenure.surplus.setdefault(template, {})[pod.uid] = None
        tenure.came |= of_this_run and not pod.gated
        if seats := tenure.seats.get(template):
            if node and of_this_run and (pod.finished or pod.uid in covered):
                seats.take(pod, node)
            elif not node:
                seats.give_back(pod.uid)

    def remove_pod(self, pod: Pod) -> None:
        assert pod.seat
        if (seats := self.seats_of(pod)) and not pod.node:
            seats.give_back(pod.uid)
        drop_from(self._pods, (pod.namespace, pod.seat.workload), pod.uid)
        if (workload := self.named_by(pod)) and (tenure := self.tenures.get(workload.uid)):
            self._uncover(tenure, pod)

    def expire(self, now: float) -> None:
        for uid in pop_due(self._deadlines, now):
            tenure = self.tenures[uid]
            tenure.expired = True
            self._close_seats(tenure, self.by_uid[uid])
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
            self._unsettled |= dict.fromkeys(self.pods_of(workload))
        tenure.granted_at = granted_at
        if (workload.evicted_at and not claimed) or not tenure.seats.keys() <= templates.keys():
            self._close_seats(tenure, workload)
        for name, seats in tenure.seats.items():
            seats.restate(templates[name].pod)
        if tenure.seats and workload.admitted_at and not claimed:
            self._deadlines.put(workload.uid, workload.admitted_at + self._hold_timeout)

    def _uncover(self, tenure: Tenure, pod: Pod) -> None:
        assert pod.seat
        template = pod.seat.template
        drop_from(tenure.surplus, template, pod.uid)
        if pod.uid in tenure.covered.get(template, ()):
            del tenure.covered[template][pod.uid]
            if template in tenure.surplus:
                following = next(iter(tenure.surplus[template]))
                drop_from(tenure.surplus, template, following)
                tenure.covered[template][following] = self._unsettled[following] = None

    def _close_seats(self, tenure: Tenure, workload: Workload) -> None:
        self._deadlines.discard(workload.uid)
        if tenure.seats:
            self._unsettled |= {uid: None for uid, pod in self.pods_of(workload).items() if not pod.node}
        for seats in tenure.seats.values():
            seats.close()
        tenure.seats = {}

    def _end(self, uid: str, workload: Workload) -> None:
        if tenure := self.tenures.pop(uid, None):
            self._close_seats(tenure, workload)
            self._unsettled |= dict.fromkeys(self.pods_of(workload))


def _charged(grant: Grant, workload: Workload | None) -> Demand:
    sizes = {template.name: template.size for template in workload.templates} if workload else {}
    total: dict[Stock, int] = {}
    for each in grant.sets:
        for stock, amount in each.each:
            bump(total, stock, amount * min(each.size, sizes.get(each.name, each.size)))
    if (workload is None or workload.subject is Subject.WORKLOAD) and any(flavor == NO_FLAVOR for flavor, _ in total):
        total[JOBS] = 1
    return demand(total)
