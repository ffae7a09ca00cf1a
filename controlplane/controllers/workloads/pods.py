"""Starts and stops gated pods, alone or as a group. Stopping a pod deletes it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from cache.model.queue import QueueRef, Via
from cache.model.selectors import Labels
from cache.model.workload import Admission, Resizing
from controlplane.controllers.workloads import additions
from controlplane.controllers.workloads.draft import Draft, owner_reference
from controlplane.controllers.workloads.fast_groups import QueuedPod, in_its_pod_set, keeper_of, model, template_of
from controlplane.controllers.workloads.places import pin, selector_of
from controlplane.controllers.workloads.record import JOB_ENDED, Record, drop_finalizer
from controlplane.controllers.workloads.runner import StepInputs
from controlplane.controllers.workloads.steps import Event, Precondition, Step, Write
from controlplane.kube.writers.events import Regarding
from controlplane.kube.writers.timestamps import stamp
from watchers.api.kinds import PODS
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.workloads.conditions import FINISHED
from watchers.workloads.kinds import POD, STATEFUL_SET
from watchers.workloads.members import Key, QueuedObject
from watchers.workloads.mirror import unpack
from watchers.workloads.pods import STOP_CONDITION, PodState, marked
from watchers.workloads.podsets import WorkloadPodSet, of_pod, whole_number
from watchers.workloads.progress import Outcome

_WRITES_AT_ONCE = 32


class PodRunner:
    def __init__(self, key: Key, members: dict[str, QueuedObject], record: Record | None, inputs: StepInputs) -> None:
        """At least one of the members is a pod."""
        self._namespace, self._record, self._inputs = key[0], record, inputs
        pods = (QueuedPod(uid, each.pod, each) for uid, each in members.items() if each.pod)
        self._pods = sorted(pods, key=lambda pod: (pod.state.gated, pod.state.created, pod.member.arrival))
        """Started pods first, then the oldest."""
        self._keepers = {uid: each for uid, each in members.items() if each.kind is STATEFUL_SET}
        self._live = [pod for pod in self._pods if pod.state.live]
        self._first = (self._live or self._pods)[0]
        self._terms = self._first.state
        self._keeper = keeper_of(self._keepers.values()) if self._terms.fast and self._terms.serves else None
        self._total = self._keeper.replicas if self._keeper else self._terms.total
        """The group's size. `kubectl scale` changes a StatefulSet and none of its pods."""
        if self._terms.fast and record and record.reserved:
            self._pods = [in_its_pod_set(pod, record, self._keeper) for pod in self._pods]
            self._live = [pod for pod in self._pods if pod.state.live]
        self._done = [] if self._terms.serves else [pod for pod in self._pods if _succeeded(pod.state)]
        self.grouped, self.regarding = self._terms.grouped, self._regarding(self._first)
        self.leaving = not self._keepers and all(pod.state.due_gone for pod in self._pods)

    @cached_property
    def prebuilt(self) -> bool:
        return bool(marked(Fields(self._first.obj()).child("metadata"), kueue_keys.PREBUILT_WORKLOAD))

    @property
    def outcome(self) -> Outcome | None:
        if not self.grouped:
            return None if self._live else self._terms.outcome
        if self._terms.serves or not self._terms.total or self._live:
            return None
        known = self._record.reclaimable if self._record else {}
        if (Counter(known) | Counter(self.reclaimable)).total() >= self._terms.total:
            return Outcome(True, "All its pods have succeeded")
        if not self.active and any(pod.state.outcome and not pod.state.retriable for pod in self._pods):
            return Outcome(False, "No pod is left, and the group may not be retried")
        return None

    @property
    def active(self) -> bool:
        """Whether any pod uses the quota. One past its grace period does not, or a lost node would pin the quota."""
        ends = [pod.state.due_gone for pod in self._pods if not (pod.state.gated or pod.state.outcome)]
        if ends and all(ends) and max(ends) + 1 > self._inputs.now:
            self._inputs.wake_at(max(ends) + 1)
        return any(not end or end + 1 > self._inputs.now for end in ends)

    @property
    def ready(self) -> bool:
        record, ready = self._record, sum(pod.state.ready for pod in self._live)
        if record and self._terms.fast and any(pod.state.role not in record.sizes for pod in self._split_by_room[1]):
            # Starting over would not get the odd pod in, and its owner may be delaying the rest for it.
            return 0 < ready == len(self._split_by_room[0])
        known = sum(record.reclaimable.values()) if record and not self._keeper else 0
        return ready + max(len(self._done), known) >= self._total

    @property
    def reclaimable(self) -> dict[str, int]:
        return Counter(pod.state.role for pod in self._done)

    @property
    def preconditions(self) -> list[Precondition]:
        return []  # A pod that starts all the same is stopped for having no admission.

    @cached_property
    def draft(self) -> Draft | None:
        gated = [pod for pod in self._live if pod.state.gated]
        if not gated:
            return None
        first = model(gated, self._keeper) if self._terms.fast else gated[0]
        root, total = Fields(first.obj()), first.state.total
        metadata = root.child("metadata")
        annotations = metadata.child("annotations")
        if first.state.grouped and not whole_number(annotations, kueue_keys.GROUP_TOTAL_ANNOTATION, 1):
            annotations.note(kueue_keys.GROUP_TOTAL_ANNOTATION, "is missing")
        members = [first] if first.state.fast else [*self._done, *self._live][:total]
        if not first.state.fast and len(members) < total:
            return None
        queue = QueueRef(
            Via.LOCAL_QUEUE, self._namespace, metadata.child("labels").required_text(kueue_keys.QUEUE_LABEL)
        )
        roles: dict[str, list[Fields]] = {}
        for pod in sorted(members, key=lambda pod: not pod.state.gated):
            roles.setdefault(pod.state.role, []).append(other := Fields(pod.obj()))
            named = other.child("metadata").child("labels").text(kueue_keys.QUEUE_LABEL)
            if (pod.state.total, named) != (total, queue.name):
                metadata.note("name", f"its group's pod {quote(pod.state.name)} has another queue or total count")
        copies = self._total if self._keeper else total
        sets = [self._pod_set(name, pods, copies if first.state.fast else len(pods)) for name, pods in roles.items()]
        draft = Draft(POD, root, sorted(sets, key=lambda s: s.name), queue, first.member.arrival, self._inputs.facts)
        draft.serves, draft.grouped = first.state.serves, first.state.grouped
        draft.resizes = Resizing.BY_OWNER if self._keeper else Resizing.NEVER
        return draft

    def sizes(self, record: Record, pods: Counter[str]) -> dict[str, int] | None:
        started = sum(not (pod.state.gated or pod.state.outcome) for pod in self._pods)
        return (
            dict.fromkeys(record.sizes, max(self._total, started)) if self._keeper and len(record.sizes) == 1 else None
        )

    def owners(self) -> list[Object]:
        members = (*self._keepers.values(), *(() if self._keepers else (pod.member for pod in self._pods)))
        return [owner_reference(unpack(each.packed), controls=not self.grouped) for each in members]

    def unlisted(self, record: Record) -> bool:
        return any(uid not in record.owners for uid in self._keepers or (pod.uid for pod in self._live))

    def outgrown(self, record: Record) -> bool:
        if not self.grouped:
            return self.draft is not None and record.origin.needs not in ("", self.draft.needs(record.origin.resizes))
        if not (self._terms.fast and self._live):
            return False
        if keeper := self._keeper:
            odd = (Fields(pod.obj()) for pod in self._live if pod.state.gated and pod.state.role not in record.sizes)
            template = template_of(record)
            return any(keeper.is_newest(pod) and keeper.supersedes(pod, template) for pod in odd)
        # A pod that has started would be lost, so only a group that has none may start over.
        return all(pod.state.gated and record.sizes != {pod.state.role: pod.state.total} for pod in self._live)

    def start(self, record: Record, admission: Admission) -> Step | None:
        sets = {each.name: each for each in admission.sets}
        starting = [pod for pod in self._split_by_room[0] if pod.state.gated and pod.state.role in sets]
        if not (starting and all(additions.flavors_known(each, self._inputs.facts) for each in admission.sets)):
            return None

        domains = self._domains(record, starting)

        def ungate(pod: QueuedPod) -> Write:
            obj = pod.obj()
            additions.add(obj, record, sets[pod.state.role], self._inputs.facts)
            obj["metadata"]["labels"][kueue_keys.MANAGED_LABEL] = "true"
            pin(obj, domains[pod.uid])
            return ungated(obj)

        placed = (pod for pod in starting if pod.uid in domains)
        step = self._step(placed, ungate, "Started", f"Admitted by {admission.queue}")
        return step and step._replace(preconditions=[record.precondition])

    def _domains(self, record: Record, starting: list[QueuedPod]) -> dict[str, Labels]:
        """Choose each pod's domain as it starts, since no topology gate can be added to an existing pod."""
        domains: dict[str, Labels] = {}
        for role in {pod.state.role for pod in starting}:
            own = [pod for pod in starting if pod.state.role == role]
            if places := self._inputs.places(record, role):
                started = (pod.obj() for pod in self._live if pod.state.role == role and not pod.state.gated)
                domains |= places.assign([pod.obj() for pod in own], map(selector_of, started))
            else:
                domains |= {pod.uid: {} for pod in own}
        return domains

    def stop(self, reason: str, message: str) -> Step | None:
        def tell(pod: QueuedPod) -> Write:
            obj = pod.obj()
            told = {"type": STOP_CONDITION, "status": "True", "reason": reason, "message": message}
            listed = [each for each in obj["status"].get("conditions", ()) if each["type"] != STOP_CONDITION]
            obj["status"]["conditions"] = [*listed, told | {"lastTransitionTime": stamp(self._inputs.now)}]
            return Write("PUT", PODS, obj, "status")

        started = [pod for pod in self._live if not pod.state.gated]
        told = [pod for pod in started if pod.state.told_to_stop]
        return self._step(told, _deletion, "Stopped", message) or self._step(started, tell)

    def tidy(self) -> Step | None:
        def unpin(pod: QueuedPod) -> Write:
            drop_finalizer(obj := pod.obj(), kueue_keys.POD_FINALIZER)
            return Write("PUT", PODS, obj)

        if step := self._step([pod for pod in self._pods if pod.state.pinned and not pod.state.live], unpin):
            return step
        record, surplus = self._record, []
        if record and record.finished and self.grouped and record.conditions[FINISHED].reason in JOB_ENDED:
            note = f"Its group {quote(record.name)} has finished: use another name, or delete the group's earlier pods"
            for pod in self._live:
                self._inputs.complain(Event(self._regarding(pod), "CannotQueue", note, warns=True))
        if not (record and record.admitted and not record.evicted and not record.finished):
            return None
        for pod in (each for each in self._split_by_room[1] if not (self._keeper and each.state.role in record.sizes)):
            if pod.state.controlled or pod.state.role not in record.sizes:
                note = f"Its group's Workload {quote(record.name)} has no room for one more pod like this"
                self._inputs.complain(Event(self._regarding(pod), "NoRoomInGroup", note, warns=True))
            else:
                surplus.append(pod)
        # Pods come in one ordered watch, so a replacement is never seen before the end of the pod that it replaces.
        step = self._step(surplus, _deletion, "ExcessPodDeleted", "Its group has all its pods without it")
        return step and step._replace(preconditions=[record.precondition])

    @cached_property
    def _split_by_room(self) -> tuple[list[QueuedPod], list[QueuedPod]]:
        """The live pods that the Workload has room for, and the gated ones that it has not."""
        assert self._record
        room = Counter(self._record.sizes) - (Counter(self._record.reclaimable) | Counter(self.reclaimable))
        room &= Counter(self._record.admitted_sizes) if self._keeper and self._record.reserved else room
        inside, outside = list[QueuedPod](), list[QueuedPod]()
        for pod in self._live:
            room[pod.state.role] -= 1
            (outside if room[pod.state.role] < 0 and pod.state.gated else inside).append(pod)
        return inside, outside

    def _pod_set(self, name: str, pods: Sequence[Fields], size: int) -> WorkloadPodSet:
        """Build a pod set, leaving out volumes of single pods: they say nothing about where the others can run."""
        [pod_set] = of_pod(pods[0], {})
        spec = pod_set.template["spec"]
        if size > 1:
            lists = [[volume.raw for volume in pod.child("spec").children("volumes")] for pod in pods]
            spec["volumes"] = [each for each in lists[0] if len(pods) > 1 and all(each in other for other in lists)]
        annotations = pods[0].child("metadata").child("annotations")
        rank = annotations.text(kueue_keys.GROUP_INDEX_ANNOTATION, kueue_keys.GROUP_INDEX_LABEL) if self.grouped else ""
        return pod_set._replace(name=name, size=size, index_label=rank)

    def _step(
        self, pods: Iterable[QueuedPod], write: Callable[[QueuedPod], Write], event: str = "", note: str = ""
    ) -> Step | None:
        batch = list(pods)[:_WRITES_AT_ONCE]
        notices = [Event(self._regarding(pod), event, note) for pod in batch if event]
        return Step([write(pod) for pod in batch], notices) if batch else None

    def _regarding(self, pod: QueuedPod) -> Regarding:
        return Regarding(PODS.api_version, POD.name, self._namespace, pod.state.name, pod.uid)


def ungated(pod: Object) -> Write:
    additions.drop_gates(pod, kueue_keys.ADMISSION_GATE)
    return Write("PUT", PODS, pod)


def _deletion(pod: QueuedPod) -> Write:
    return Write("DELETE", PODS, pod.obj())


def _succeeded(pod: PodState) -> bool:
    """Return whether the pod has done its work. Exiting cleanly after being stopped does not count."""
    return pod.outcome is not None and pod.outcome.succeeded and not pod.told_to_stop
