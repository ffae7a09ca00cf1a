"""One thing that a user made, with its pods and workloads."""

from collections import Counter
from typing import Any

from cache.backlog.backlog import Backlog
from cache.model.gang import GangKey, JobKey
from cache.model.pod import Phase, Pod
from cache.model.queue import QueueId, QueueRef, Via
from cache.model.shape import Shape
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from controlplane.insight.amounts import moment, naturals
from controlplane.insight.stand_ins import StandIns, is_stand_in
from controlplane.insight.titles import Title
from controlplane.runtime.steps import Steps, chunks
from controlplane.scheduler.life_cycle import STARTED, Status, status_of
from watchers.readers.dialects.volcano import FAMILY as VOLCANO

Record = Pod | Workload


def current(state: ClusterState, record: Record) -> Record | None:
    """Return the state's present record of the same object.

    A record that was found some steps ago may have been replaced, or have gone."""
    return record if is_stand_in(record) else state.record_of(record.uid)


def waits(state: ClusterState, record: Record) -> bool:
    latest = current(state, record)
    if isinstance(latest, Pod):
        return state.waits(latest)
    return latest is not None and latest.pending and not state.reservations.assumed_for(latest.uid)


def runs(state: ClusterState, record: Record) -> bool:
    if isinstance(record, Pod):
        return record.uid in state.footprints
    return record.admission is not None or bool(state.reservations.assumed_for(record.uid))


def key_of(state: ClusterState, record: Record) -> JobKey:
    pod = state.pods.get(record.uid)
    return state.gangs.job_key(pod) if pod else record.uid


def queue_of(state: ClusterState, record: Record) -> QueueId:
    if isinstance(record, Pod) and record.pod_set:
        record = state.workloads.covering(record) or record
    if charge := state.queues.charges.get(record.uid):
        return charge.queue
    if isinstance(record, Workload):
        route = state.queues.direct(record.queue, record.namespace)
    else:
        route = state.route_of(pod) if (pod := state.pods.get(record.uid)) and not pod.node else None
    return route.queue if route else ""


def priority_of(state: ClusterState, record: Record) -> int:
    pod = state.pods.get(record.uid)
    return state.gangs.priority_of(pod) if pod else record.priority


class Work:
    """A job as its user knows it, made of pods and workloads. It waits if any part does.

    There may be hundreds of thousands, so one with a single part has no list."""

    __slots__ = (
        "_others",
        "first",
        "key",
        "kind",
        "local_queue",
        "name",
        "namespace",
        "problem",
        "queue",
        "status",
        "waiting",
    )

    def __init__(self, state: ClusterState, title: Title, record: Record) -> None:
        self.namespace, self.kind, self.name = title
        self._others: list[Record] | None = None
        self.local_queue, self.status = _local_queue(record), Status.WAITING
        self.problem = ""
        """Why its gated pods get no Workload."""
        self._lead(state, record)

    def add(self, state: ClusterState, record: Record) -> None:
        self.local_queue = self.local_queue or _local_queue(record)
        if _precedence(state, record) < _precedence(state, self.first):
            record, first = self.first, record
            self._lead(state, first)
        if self._others is None:
            self._others = []
        self._others.append(record)

    @property
    def records(self) -> list[Record]:
        return [self.first, *(self._others or ())]

    def settle(self, state: ClusterState, backlog: Backlog, stand_ins: StandIns, examined: int = 0) -> None:
        """Work out the job's status. Call this once all its parts are added. See `StandIns.problem_of`."""
        if records := [found for each in self.records if (found := current(state, each))]:
            self.status = status_of(state, backlog, records)
        if self.status is Status.WAITING and isinstance(self.first, Pod) and self.first.gated:
            self.problem = stand_ins.problem_of(self.first, examined)
            self.status = Status.INVALID if self.problem else self.status

    @property
    def state(self) -> str:
        """Whether the planner has yet to place some of it, has placed it, or has nothing to do with it now."""
        has_room = self.status in STARTED or self.status is Status.WAITING_FOR_CHECKS
        return "waiting" if self.waiting else "running" if has_room else "inactive"

    def row(self, state: ClusterState) -> Steps[dict[str, Any]]:
        """Return the job's row, without what only the backlog knows.

        Pods count only where no Workload stands for them."""
        by_sort: dict[Subject, Counter[Shape]] = {}
        on_nodes, failed, asked, created = 0, 0, 0, self.first.created
        for chunk in chunks(self.records):
            for record in chunk:
                on_nodes, created = on_nodes + _stays(state, record), min(created, record.created)
                if isinstance(record, Pod):
                    failed += record.phase is Phase.FAILED
                elif record.subject is Subject.WORKLOAD:
                    asked += sum(each.size for each in record.templates)
                if (waits if self.waiting else runs)(state, record):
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
            "status": self.status.value,
            "state": self.state,
            "queue": self.queue or None,
            "user": self.first.terms.user or None,
            "priority": priority_of(state, self.first),
            "pods": (Subject.POD not in by_sort and _minimum_of(state, self.first)) or shapes.total(),
            "askedPods": asked
            or sum(isinstance(each, Pod) and each.phase is not Phase.SUCCEEDED for each in self.records),
            "runningPods": on_nodes,
            "failedPods": failed,
            "requests": naturals(requests.items()),
            "created": moment(created),
        }

    def nodes(self, state: ClusterState) -> Steps[set[str]]:
        """Return the nodes of the job's pods, or else those of its admission."""
        found: set[str] = set()
        for chunk in chunks(self.records, 1024):
            found.update(state.nodes.names[state.footprints[each.uid].row] for each in chunk if _stays(state, each))
            yield
        admission = self.first.admission if isinstance(self.first, Workload) else None
        return found or {node for each in (admission.sets if admission else ()) for node, _ in each.nodes}

    def _lead(self, state: ClusterState, record: Record) -> None:
        self.first = record
        """The part that speaks for it."""
        self.waiting, self.key, self.queue = waits(state, record), key_of(state, record), queue_of(state, record)


def _minimum_of(state: ClusterState, record: Record) -> int:
    """Return the minimum of a PodGroup, whose record asks for the quota of all its pods as if they were one."""
    is_group = isinstance(record, Workload) and record.subject is Subject.GROUP
    gang = state.gangs.by_key.get(GangKey(record.namespace, record.name, VOLCANO)) if is_group else None
    return gang.rule.minimum if gang and gang.rule else 0


def _stays(state: ClusterState, record: Record) -> bool:
    """Return whether the record is a pod on a node, other than one that is lost there."""
    return record.uid in state.footprints and record.uid not in state.repairs.lost_pods


def _precedence(state: ClusterState, record: Record) -> tuple[bool, bool, bool, bool, bool, int]:
    """Return a sort key by which the part that best speaks for the job comes first."""
    waiting = waits(state, record)
    # A PodGroup that waits for quota has no pods yet, and one that has its quota says less than its pods do.
    whole = isinstance(record, Workload) and (record.subject is Subject.WORKLOAD or waiting)
    leaving = isinstance(record, Pod) and record.terminating
    return not waiting, not (waiting or runs(state, record)), not whole, record.finished, leaving, record.arrival


def _local_queue(record: Record) -> QueueRef | None:
    names_one = isinstance(record, Workload) and record.queue.via is Via.LOCAL_QUEUE and record.queue.name
    return record.queue if names_one else None


def _count(shapes: Counter[Shape], record: Record) -> Counter[Shape]:
    if isinstance(record, Pod):
        shapes[record.shape] += 1
        return shapes
    admitted = {each.name: each.size for each in record.admission.sets} if record.admission else {}
    for template in record.templates:
        shapes[template.pod.shape] += min(template.size, admitted.get(template.name, template.size))
    return shapes
