"""Work under the names that its users gave it, and how each piece stands."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cache.model.decision import Reason
from cache.model.gang import GroupApi, JobKey
from cache.model.pod import Pod
from cache.model.workload import Workload
from controlplane.replica import Replica
from controlplane.runtime.pulse import wall
from controlplane.scheduler.life_cycle import Status, status_of
from controlplane.simulator.apiserver.store import Name, Store, name_of
from controlplane.simulator.cluster.operators import Operators, Run, is_suspended
from watchers.api.kinds import PODS
from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.readers.gangs import group_kind
from watchers.workloads import conditions as types
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.pods import is_gated, marked

_GANG = "Gang"
_VOLCANO_GROUPS = group_kind(GroupApi.VOLCANO)


class WaitReason(NamedTuple):
    """Without a reason, Rouse leaves the work alone, and the message says why."""

    reason: str
    message: str


@dataclass(slots=True, eq=False)
class SimulatedJob:
    namespace: str
    kind: str
    name: str
    created: float
    run: Run | None = None
    pods: dict[str, Name] = field(default_factory=dict)
    """By uid, those that exist."""
    workloads: dict[str, Name] = field(default_factory=dict)
    """By uid, its Workloads and Volcano PodGroups."""
    problem: str = ""


class SimulatedJobs:
    def __init__(self, replica: Replica, store: Store, operators: Operators) -> None:
        self._state, self._backlog, self._store, self._operators = (
            replica.state,
            replica.engine.backlog,
            store,
            operators,
        )
        self.entries: dict[tuple[str, str, str], SimulatedJob] = {}
        self.by_uid: dict[str, SimulatedJob] = {}
        for api in operators.kinds:
            store.listen(api, self._job_changed)
        store.listen(PODS, self._pod_changed)
        store.listen(WORKLOADS, self._workload_changed)
        store.listen(_VOLCANO_GROUPS, self._group_changed)

    def refuse(self, obj: Object, problem: str) -> None:
        self._entry(obj, obj["kind"], name_of(obj)[1]).problem = problem

    def pods_of(self, entry: SimulatedJob) -> Iterator[Pod]:
        return filter(None, map(self._state.pods.get, entry.pods))

    def workloads_of(self, entry: SimulatedJob) -> Iterator[Workload]:
        return filter(None, map(self._state.workloads.by_uid.get, entry.workloads))

    def job_keys(self, entry: SimulatedJob) -> list[JobKey]:
        return list(dict.fromkeys((*entry.workloads, *map(self._state.gangs.job_key, self.pods_of(entry)))))

    def queue_of(self, entry: SimulatedJob) -> str:
        routes = (self._state.queues.direct(each.queue, each.namespace) for each in self.workloads_of(entry))
        route = next(routes, None) or next(map(self._state.route_of, self.pods_of(entry)), None)
        return route.queue if route else ""

    def standing(self, entry: SimulatedJob) -> WaitReason | None:
        """Return why the job waits, or None if no part of it does."""
        if entry.run and entry.run.finished:
            return None
        if problem := entry.problem or (entry.run and entry.run.problem):
            return WaitReason(Reason.INVALID, f"Cannot be scheduled as written: {problem}")
        for key in self.job_keys(entry):
            if rejection := self._backlog.reason(key):
                return WaitReason(rejection.reason, rejection.message)
        for workload in self.workloads_of(entry):
            if not (workload.admission or bool(self._state.reservations.assumed_for(workload.uid))) and (
                kept := self._kept_out(workload)
            ):
                return kept
        pods = (pod for pod in self.pods_of(entry) if not (pod.node or pod.finished or pod.terminating))
        return next(filter(None, (self._passed_over(entry, pod) for pod in pods)), None) or self._unqueued(entry)

    def status(self, entry: SimulatedJob) -> Status:
        if entry.problem or (entry.run and entry.run.problem):
            return Status.INVALID
        if entry.run and entry.run.finished:
            return Status.SUCCEEDED
        records: list[Pod | Workload] = [*self.workloads_of(entry), *self.pods_of(entry)]
        if records:
            return status_of(self._state, self._backlog, records)
        return Status.HELD if self._unqueued(entry) else Status.SUCCEEDED

    def _kept_out(self, workload: Workload) -> WaitReason | None:
        obj = Fields(self._store.get(WORKLOADS, (workload.namespace, workload.name)) or {})
        conditions = types.read_conditions(obj.child("status"))
        if conditions[types.FINISHED].holds or not obj.raw:
            return None
        said = conditions[types.EVICTED] if conditions[types.EVICTED].holds else conditions[types.QUOTA_RESERVED]
        return WaitReason(said.reason or "Inactive", said.message or "Its Workload does not ask for quota now")

    def _passed_over(self, entry: SimulatedJob, pod: Pod) -> WaitReason | None:
        obj = Fields(self._store.objects[PODS][pod.namespace, pod.name])
        if is_gated(obj):
            lacking = WaitReason(Reason.MEMBERS_MISSING, "Waiting for the other pods of its group.")
            return None if entry.workloads else lacking
        if gates := [each.text("name") for each in obj.child("spec").children("schedulingGates")]:
            return WaitReason("SchedulingGated", f"Nothing here removes its scheduling gate {quote(gates[0])}.")
        if pod.ours or pod.pod_set:
            return None
        name = obj.child("spec").text("schedulerName", "default-scheduler")
        return WaitReason("", f"its schedulerName is {quote(name)}, which is not among Rouse's; see --scheduler-name")

    def _unqueued(self, entry: SimulatedJob) -> WaitReason | None:
        run = entry.run
        if run and not entry.workloads and is_suspended(run.kind, Fields(self._store.objects[run.api][run.name])):
            return WaitReason(
                "", f"it is suspended, and has no label {kueue_keys.QUEUE_LABEL} by which a queue would resume it"
            )
        return None

    def _entry(self, obj: Object, kind: str, name: str) -> SimulatedJob:
        namespace, created = name_of(obj)[0], Fields(obj["metadata"]).seconds("creationTimestamp") or wall()
        entry = self.entries.setdefault((namespace, kind, name), SimulatedJob(namespace, kind, name, created))
        entry.created = min(entry.created, created)
        return entry

    def _job_changed(self, old: Object | None, new: Object | None) -> None:
        if new and not old:
            run = self._operators.runs[uid := new["metadata"]["uid"]]
            self.by_uid[uid] = entry = self._entry(new, run.noun, run.name[1])
            entry.run = run

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        if new and not old:
            run, uid = self._operators.run_of(new), new["metadata"]["uid"]
            self.by_uid[uid] = entry = self.by_uid[run.uid] if run else self._entry(new, *self._title(new))
            entry.pods[uid] = name_of(new)
        elif old and not new:
            del self.by_uid[old["metadata"]["uid"]].pods[old["metadata"]["uid"]]

    def _title(self, obj: Object) -> tuple[str, str]:
        if group := marked(Fields(obj).child("metadata"), kueue_keys.GROUP_NAME):
            return _GANG, group
        if not ((pod := self._state.pods.get(obj["metadata"]["uid"])) and pod.membership):
            return "Pod", name_of(obj)[1]
        name = pod.membership.gang.name
        if pod.owner and name == f"podgroup-{pod.owner.uid}":  # Nobody chose such a name.
            return pod.owner.kind, pod.owner.name
        return ("Pod", pod.name) if name == f"podgroup-{pod.uid}" else (_GANG, name)

    def _workload_changed(self, old: Object | None, new: Object | None, kind: Kind = WORKLOADS) -> None:
        if new and not old:
            owners = (each.text("uid") for each in Fields(new["metadata"]).children("ownerReferences"))
            entry = next(filter(None, map(self.by_uid.get, owners)), None)
            entry = entry or self._entry(new, "Workload" if kind == WORKLOADS else _GANG, name_of(new)[1])
            self.by_uid[new["metadata"]["uid"]], entry.workloads[new["metadata"]["uid"]] = entry, name_of(new)
        elif old and not new:
            del self.by_uid[old["metadata"]["uid"]].workloads[old["metadata"]["uid"]]

    def _group_changed(self, old: Object | None, new: Object | None) -> None:
        self._workload_changed(old, new, _VOLCANO_GROUPS)
