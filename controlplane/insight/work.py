"""One thing that a user made, with its pods and workloads."""

from collections import Counter
from typing import Any

from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.queue import QueueId, QueueRef, Via
from cache.model.shape import Shape
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.insight.amounts import moment, naturals
from controlplane.insight.titles import Title
from controlplane.runtime.steps import Steps, chunks

Record = Pod | Workload


def current(view: ClusterState, record: Record) -> Record | None:
    """A record that was found some steps ago may have been replaced, or have gone."""
    return view.pods.get(record.uid) or view.workloads.by_uid.get(record.uid)


def waits(view: ClusterState, record: Record) -> bool:
    latest = current(view, record)
    if isinstance(latest, Pod):
        return view.waits(latest)
    return latest is not None and latest.pending and not view.reservations.assumed_for(latest.uid)


def runs(view: ClusterState, record: Record) -> bool:
    if isinstance(record, Pod):
        return record.uid in view.footprints
    return record.grant is not None or bool(view.reservations.assumed_for(record.uid))


def key_of(view: ClusterState, record: Record) -> JobKey:
    pod = view.pods.get(record.uid)
    return view.gangs.job_key(pod) if pod else record.uid


def queue_of(view: ClusterState, record: Record) -> QueueId:
    if isinstance(record, Pod) and record.seat:
        record = view.workloads.covering(record) or record
    if charge := view.queues.charges.get(record.uid):
        return charge.queue
    if isinstance(record, Workload):
        route = view.queues.direct(record.queue, record.namespace)
    else:
        route = view.route_of(pod) if (pod := view.pods.get(record.uid)) and not pod.node else None
    return route.queue if route else ""


def priority_of(view: ClusterState, record: Record) -> int:
    pod = view.pods.get(record.uid)
    return view.gangs.priority_of(pod) if pod else record.priority


class Work:
    """It waits if any part of it does. There may be hundreds of thousands, so one with a single part has no list."""

    __slots__ = ("_others", "first", "key", "kind", "local_queue", "name", "namespace", "queue", "waiting")

    def __init__(self, view: ClusterState, title: Title, record: Record) -> None:
        self.namespace, self.kind, self.name = title
        self._others: list[Record] | None = None
        self.local_queue = _local_queue(record)
        self._lead(view, record)

    def add(self, view: ClusterState, record: Record) -> None:
        self.local_queue = self.local_queue or _local_queue(record)
        if _precedence(view, record) < _precedence(view, self.first):
            record, first = self.first, record
            self._lead(view, first)
        if self._others is None:
            self._others = []
        self._others.append(record)

    @property
    def records(self) -> list[Record]:
        return [self.first, *(self._others or ())]

    def row(self, view: ClusterState) -> Steps[dict[str, Any]]:
        """Without what only the backlog knows. Pods count only where no Workload stands for them."""
        by_sort: dict[Subject, Counter[Shape]] = {}
        on_nodes, created = 0, self.first.created
        for chunk in chunks(self.records):
            for record in chunk:
                on_nodes, created = on_nodes + (record.uid in view.footprints), min(created, record.created)
                if (waits if self.waiting else runs)(view, record):
                    sort = record.subject if isinstance(record, Workload) else Subject.POD
                    _count(by_sort.setdefault(sort, Counter()), record)
            yield
        shapes = by_sort.get(Subject.WORKLOAD) or by_sort.get(Subject.POD) or _count(Counter(), self.first)
        requests = Counter[str]()
        for shape, pods in shapes.items():
            requests.update({resource: amount * pods for resource, amount in shape.requests})
        return {
            "namespace": self.namespace,
            "kind": self.kind,
            "name": self.name,
            "state": "waiting" if self.waiting else "running" if by_sort else "inactive",
            "queue": self.queue or None,
            "priority": priority_of(view, self.first),
            "pods": shapes.total(),
            "runningPods": on_nodes,
            "requests": naturals(requests.items()),
            "created": moment(created),
        }

    def nodes(self, view: ClusterState) -> Steps[set[str]]:
        """Where its pods are, or else where room was given to them."""
        found: set[str] = set()
        for chunk in chunks(self.records, 1024):
            placed = (view.footprints.get(record.uid) for record in chunk)
            found.update(view.nodes.names[footprint.row] for footprint in placed if footprint)
            yield
        grant = self.first.grant if isinstance(self.first, Workload) else None
        return found or {node for each in (grant.sets if grant else ()) for node, _ in each.nodes}

    def _lead(self, view: ClusterState, record: Record) -> None:
        self.first = record
        """The part that speaks for it."""
        self.waiting, self.key, self.queue = waits(view, record), key_of(view, record), queue_of(view, record)


def _precedence(view: ClusterState, record: Record) -> tuple[bool, bool, bool, bool, int]:
    waiting = waits(view, record)
    # A PodGroup that waits for quota has no pods yet, and one that has its quota says less than its pods do.
    whole = isinstance(record, Workload) and (record.subject is Subject.WORKLOAD or waiting)
    leaving = isinstance(record, Pod) and record.terminating
    return not waiting, not (waiting or runs(view, record)), not whole, leaving, record.arrival


def _local_queue(record: Record) -> QueueRef | None:
    return record.queue if isinstance(record, Workload) and record.queue.via is Via.LOCAL_QUEUE else None


def _count(shapes: Counter[Shape], record: Record) -> Counter[Shape]:
    for pod, size in [(record, 1)] if isinstance(record, Pod) else [(t.pod, t.size) for t in record.templates]:
        shapes[pod.shape] += size
    return shapes
