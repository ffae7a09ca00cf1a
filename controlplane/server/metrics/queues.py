"""Metrics that take a pass over the queues or the waiting jobs. The pass goes in steps, between which the state
may change."""

from collections.abc import Iterator

from cache.backlog.backlog import Backlog
from cache.backlog.equivalence_class import EquivalenceClass
from cache.model.decision import Reason
from cache.model.queue import QueueRef, Stop, Via
from cache.state.cluster import ClusterState
from cache.state.quota.account import Account
from controlplane.insight.amounts import natural, quota_rows
from controlplane.runtime.steps import Steps
from controlplane.telemetry.series import OVERFLOW, Cap, Family, Labels, Readings

MOST_QUEUES = MOST_LOCAL_QUEUES = 2000
MOST_FLAVOR_RESOURCES = 10_000
"""Combinations of a queue, a flavor and a resource."""
_FLAVOR_RESOURCE, _LOCAL = ("queue", "flavor", "resource"), ("namespace", "name")

BY_REASON = Family("parked_jobs_by_reason", "Parked jobs in its own shards", ("reason",))
QUEUE_ACTIVE = Family("queue_active", "1 if work may start in the queue", ("queue", "parent"))
QUEUE_WAITING = Family("queue_waiting_jobs", "Jobs that wait in the queue itself", ("queue",))
QUEUE_PARKED = Family("queue_parked_jobs", "Jobs of the queue that this replica has parked", ("queue",))
QUEUE_CHARGED = Family("queue_running", "Workloads and pods that are charged to the queue itself", ("queue",))
QUEUE_SHARE = Family("queue_share", "The queue's weighted share of what its parent lends", ("queue",))
NOMINAL = Family("queue_nominal", "The queue's guarantee, with that of the queues below it", _FLAVOR_RESOURCE)
LIMIT = Family("queue_limit", "The most that it may use, where that is limited", _FLAVOR_RESOURCE)
USED = Family("queue_used", "What it and the queues below it use", _FLAVOR_RESOURCE)
BORROWED = Family("queue_borrowed", "What it uses above its guarantee", _FLAVOR_RESOURCE)
LOCAL_WAITING = Family("local_queue_waiting_jobs", "Workloads that wait in the LocalQueue", (*_LOCAL, "queue"))
LOCAL_RUNNING = Family("local_queue_running", "Workloads of the LocalQueue that hold quota", (*_LOCAL, "queue"))
LOCAL_USED = Family("local_queue_used", "The quota that they hold", (*_LOCAL, *_FLAVOR_RESOURCE))
CAPACITY = Family("node_capacity", "What the nodes offer", ("resource",))
FREE = Family("node_free", "What is neither used nor reserved", ("resource",))
FAMILIES = (
    *(BY_REASON, QUEUE_ACTIVE, QUEUE_WAITING, QUEUE_PARKED, QUEUE_CHARGED, QUEUE_SHARE, NOMINAL, LIMIT, USED, BORROWED),
    *(LOCAL_WAITING, LOCAL_RUNNING, LOCAL_USED, CAPACITY, FREE),
)
_MOST_RESOURCES = 100


class QueueMetrics:
    def __init__(self) -> None:
        self._queues, self._locals = Cap(MOST_QUEUES), Cap(MOST_LOCAL_QUEUES)
        self._sums: dict[Family, dict[Labels, float]] = {}

    def take(self, state: ClusterState, backlog: Backlog, readings: Readings) -> Steps[None]:
        """Fill `readings`. One pass must end before the next begins."""
        self._sums = {family: {} for family in FAMILIES}
        self._sums[BY_REASON] = {(reason.value,): 0 for reason in Reason}
        accounts = list(state.queues.accounts.values())
        refs = [ref for ref in state.queues.setup.routes if ref.via is Via.LOCAL_QUEUE]
        self._queues.keep(state.queues.accounts)
        self._locals.keep(refs)
        for resource, amount in sorted(state.nodes.offered_in_total.items())[:_MOST_RESOURCES]:
            self._add(CAPACITY, (resource,), natural(resource, amount))
            self._add(FREE, (resource,), natural(resource, state.nodes.free_in_total(resource)))
        for account in accounts:
            self._count_queue(state, account)
            yield
        for eq_class in backlog.classes():
            self._count_class(eq_class)
            yield
        for ref in refs:
            yield from self._count_local_queue(state, ref)
        readings |= {family: dict(series) for family, series in self._sums.items()}

    def _add(self, family: Family, labels: Labels, amount: float) -> None:
        series = self._sums[family]
        if len(series) >= MOST_FLAVOR_RESOURCES and labels not in series:
            labels = (OVERFLOW,) * len(labels)
        series[labels] = series.get(labels, 0) + amount

    def _count_queue(self, state: ClusterState, account: Account) -> None:
        queue, shown = account.queue.id, self._queues.admits(account.queue.id)
        name = queue if shown else OVERFLOW
        self._add(QUEUE_WAITING, (name,), 0)
        self._add(QUEUE_PARKED, (name,), 0)
        self._add(QUEUE_CHARGED, (name,), len(state.queues.members.get(queue, ())))
        if shown:
            active = not account.problem and account.stop is Stop.NONE
            self._add(QUEUE_ACTIVE, (name, account.queue.parent), active)
            self._add(QUEUE_SHARE, (name,), account.share())
        elif account.children:  # Their amounts are in its own.
            return
        for row in quota_rows(account):
            labels = name, row["flavor"], row["resource"]
            self._add(USED, labels, row["used"])
            if row["nominal"] is not None:
                self._add(NOMINAL, labels, row["nominal"])
                self._add(BORROWED, labels, row["borrowed"])
            if row["limit"] is not None and shown:
                self._add(LIMIT, labels, row["limit"])

    def _count_class(self, eq_class: EquivalenceClass) -> None:
        if eq_class.own and eq_class.parked and eq_class.told:
            self._add(BY_REASON, (eq_class.told.reason.value,), len(eq_class.jobs))
        for queue, jobs in eq_class.queues.items():
            if queue:
                labels = (queue,) if (queue,) in self._sums[QUEUE_WAITING] else (OVERFLOW,)
                self._add(QUEUE_WAITING, labels, jobs)
                self._add(QUEUE_PARKED, labels, jobs * (eq_class.own and eq_class.parked))

    def _count_local_queue(self, state: ClusterState, ref: QueueRef) -> Iterator[None]:
        route = state.queues.route(ref)
        shown = self._locals.admits(ref)
        labels = (ref.namespace, ref.name, route.queue if route else "") if shown else (OVERFLOW,) * 3
        waiting = running = 0
        for workload in list(state.workloads.by_ref.get(ref, {}).values()):
            waiting += workload.pending
            if workload.admission and workload.uid in state.queues.charges:
                running += 1
                for (flavor, resource), amount in state.workloads.charged(workload):
                    self._add(LOCAL_USED, (*labels, flavor, resource), natural(resource, amount))
            yield
        self._add(LOCAL_WAITING, labels, waiting)
        self._add(LOCAL_RUNNING, labels, running)
        yield
