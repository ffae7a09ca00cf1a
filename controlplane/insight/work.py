"""One thing that a user made, with its pods and workloads, and how to find it by name."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from cache.model.gang import JobKey
from cache.model.pod import Pod
from cache.model.queue import QueueId, QueueRef, Via
from cache.model.workload import Subject, Workload
from cache.view.view import View
from controlplane.insight.amounts import moment, naturals
from controlplane.insight.steps import Steps, chunks
from controlplane.insight.titles import GANG, POD, POD_GROUP, WORKLOAD, Title, goes_by, makers, spells, title_of
from watchers.workloads.keys import GROUP_NAME

Record = Pod | Workload
_SCANNED_AT_ONCE = 4096


def waits(view: View, record: Record) -> bool:
    if isinstance(record, Pod):
        return view.waits(record)
    return record.pending and not view.is_claimed(record.uid)


def runs(view: View, record: Record) -> bool:
    if isinstance(record, Pod):
        return record.uid in view.footprints
    return record.grant is not None or view.is_claimed(record.uid)


def key_of(view: View, record: Record) -> JobKey:
    is_member = isinstance(record, Pod) and record.membership and record.membership.gang in view.gangs.by_key
    return view.gangs.job_key(record) if is_member and isinstance(record, Pod) else record.uid


def queue_of(view: View, record: Record) -> QueueId:
    if isinstance(record, Pod) and record.seat:
        record = view.workloads.covering(record) or record
    if charge := view.queues.charges.get(record.uid):
        return charge.queue
    if isinstance(record, Workload):
        route = view.queues.direct(record.queue, record.namespace)
    else:
        route = view.route_of(record) if record.uid in view.pods and not record.node else None
    return route.queue if route else ""


def priority_of(view: View, record: Record) -> int:
    if isinstance(record, Pod) and record.membership and record.membership.gang in view.gangs.by_key:
        return view.gangs.priority_of(record)
    return record.priority


class Work:
    """It waits if any part of it does. There may be hundreds of thousands, so one with a single part has no list."""

    __slots__ = ("_others", "first", "key", "kind", "name", "namespace", "queue", "waiting")

    def __init__(self, view: View, title: Title, record: Record) -> None:
        self.namespace, self.kind, self.name = title
        self._others: list[Record] | None = None
        self._lead(view, record)

    def add(self, view: View, record: Record) -> None:
        if _precedence(view, record) < _precedence(view, self.first):
            record, first = self.first, record
            self._lead(view, first)
        if self._others is None:
            self._others = []
        self._others.append(record)

    @property
    def records(self) -> list[Record]:
        return [self.first, *(self._others or ())]

    @property
    def local_queue(self) -> QueueRef | None:
        named = (each.queue for each in self.records if isinstance(each, Workload))
        return next((ref for ref in named if ref.via is Via.LOCAL_QUEUE), None)

    def row(self, view: View) -> dict[str, Any]:
        """Without what only the backlog knows."""
        records = self.records
        running = _without_overlap([each for each in records if runs(view, each)])
        part = _without_overlap([each for each in records if waits(view, each)]) if self.waiting else running
        pods, requests = 0, Counter[str]()
        for pod, count in _pods(part or [self.first]):
            pods += count
            for resource, amount in pod.shape.requests:
                requests[resource] += amount * count
        on_nodes = sum(isinstance(each, Pod) and runs(view, each) for each in records)
        return {
            "namespace": self.namespace,
            "kind": self.kind,
            "name": self.name,
            "state": "waiting" if self.waiting else "running" if running else "inactive",
            "queue": self.queue or None,
            "priority": priority_of(view, self.first),
            "pods": pods,
            "runningPods": on_nodes,
            "requests": naturals(requests.items()),
            "created": moment(min(each.created for each in records)),
        }

    def _lead(self, view: View, record: Record) -> None:
        self.first = record
        """The part that speaks for it."""
        self.waiting, self.key, self.queue = waits(view, record), key_of(view, record), queue_of(view, record)


def _precedence(view: View, record: Record) -> tuple[bool, bool, bool, int]:
    waiting = waits(view, record)
    # A PodGroup that waits for quota has no pods yet, and one that has its quota says less than its pods do.
    whole = isinstance(record, Workload) and (record.subject is Subject.WORKLOAD or waiting)
    return not waiting, not (waiting or runs(view, record)), not whole, record.arrival


def _without_overlap(records: list[Record]) -> list[Record]:
    workloads: list[Record] = [
        each for each in records if isinstance(each, Workload) and each.subject is not Subject.GROUP
    ]
    return workloads or [each for each in records if isinstance(each, Pod)] or records


def _pods(records: list[Record]) -> Iterator[tuple[Pod, int]]:
    for record in records:
        if isinstance(record, Pod):
            yield record, 1
        else:
            yield from ((template.pod, template.size) for template in record.templates)


def find(view: View, namespace: str, word: str, name: str) -> Steps[tuple[Record | None, Work | None]]:
    """The pod or Workload of that name, if one is asked for, and the work. `word` is a kind as kubectl takes it."""
    pods = yield from _pods_called(view, namespace, word, name)
    workloads = yield from _workloads_called(view, namespace, word, name, pods)
    # Earlier steps may have found what has gone since.
    pods = [pod for each in pods if (pod := view.pods.get(each.uid)) and not pod.finished]
    workloads = [view.workloads.by_uid[each.uid] for each in workloads if each.uid in view.workloads.by_uid]
    named: Record | None = None
    if spells(word, POD):
        if not pods:
            return None, None
        named = pods[-1]
    else:
        named = workloads[-1] if workloads and spells(word, WORKLOAD) else None
        pods += [pod for each in workloads for pod in view.workloads.pods_of(each).values() if not pod.finished]
    first, *others = [*{each.uid: each for each in (*workloads, *pods)}.values()] or [None]
    if first is None:
        return None, None
    work = Work(view, _as_asked(view, first, word, name), first)
    for chunk in chunks(others):
        for record in chunk:
            work.add(view, record)
        yield
    return named, work


def _as_asked(view: View, record: Record, word: str, name: str) -> Title:
    """One of a Deployment's many Workloads must not lend its name to them all."""
    title = title_of(view, record)
    if isinstance(record, Workload) and title.kind in (POD, WORKLOAD) and not spells(word, WORKLOAD):
        kinds = (kind for kind in ("Deployment", "StatefulSet", "ReplicaSet") if spells(word, kind))
        return next((Title(title.namespace, kind, name) for kind in kinds), title)
    return title


def _pods_called(view: View, namespace: str, word: str, name: str) -> Steps[list[Pod]]:
    """An index would cost at every pod event, and questions are rare: so this is a scan, in short steps."""
    if spells(word, WORKLOAD):
        return []
    is_pod, is_gang, found = spells(word, POD), spells(word, POD_GROUP) or spells(word, GANG), []
    for chunk in chunks(list(view.pods.values()), _SCANNED_AT_ONCE):
        near = [pod for pod in chunk if pod.namespace == namespace]
        if is_pod:
            found += [pod for pod in near if pod.name == name]
        elif is_gang:
            found += [pod for pod in near if pod.membership and pod.membership.gang.name == name]
        else:  # What an object makes is named after it.
            for likely in chunks(pod for pod in near if pod.owner and pod.owner.name.startswith(name[:32])):
                found += [pod for pod in likely if any(goes_by(each, word, name) for each in makers(pod))]
                yield
        yield
    return found


def _workloads_called(view: View, namespace: str, word: str, name: str, pods: list[Pod]) -> Steps[list[Workload]]:
    of_pods = {pod.seat.workload if pod.seat else pod.labels.get(GROUP_NAME) for pod in pods}
    pod_uids = {pod.uid for pod in pods}
    is_workload, is_group, found = spells(word, WORKLOAD), spells(word, POD_GROUP) or spells(word, GANG), []

    def is_called(each: Workload) -> bool:
        if each.subject is Subject.WORKLOAD and (each.name in of_pods or each.owner in pod_uids):
            return True
        if is_workload or is_group:
            return each.name == name and is_workload == (each.subject is Subject.WORKLOAD)
        may_be = (each.made_for.name if each.made_for else each.name).startswith(name)
        return may_be and not spells(word, POD) and goes_by(title_of(view, each), word, name)

    for chunk in chunks(list(view.workloads.by_uid.values()), _SCANNED_AT_ONCE // 4):
        found += [each for each in chunk if each.namespace == namespace and is_called(each)]
        yield
    return found
