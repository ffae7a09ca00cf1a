"""Starts and stops a job that has a suspend field."""

import copy
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import Any

from cache.model.queue import QueueRef, Via
from cache.model.workload import Admission, PodSetAssignment, Resizing
from controlplane.controllers.workloads import additions
from controlplane.controllers.workloads.draft import Draft, owner_reference
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.restoring import restore_child_jobs, thaw
from controlplane.controllers.workloads.runner import StepInputs
from controlplane.controllers.workloads.steps import Event, Precondition, Step, Write, regarding
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.conditions import read_conditions
from watchers.workloads.members import QueuedObject, asks_kube_queue, is_switched_off, managed_by
from watchers.workloads.mirror import unpack
from watchers.workloads.needs import digest
from watchers.workloads.origin import read_versioned, versioned
from watchers.workloads.pods import marked
from watchers.workloads.podsets import Path, WorkloadPodSet, descend
from watchers.workloads.progress import Outcome

_ANNOTATIONS = ("metadata", "annotations")
_SUSPENSION_TIMEOUT = 60
"""For so many seconds an operator is given to confirm a suspension. Some never do, and there may be none."""


class JobRunner:
    def __init__(self, member: QueuedObject, record: Record | None, inputs: StepInputs) -> None:
        self._member, self._kind, self._record, self._facts = member, member.kind, record, inputs.facts
        self._obj, self._complain, self._made_by = unpack(member.packed), inputs.complain, inputs.made_by
        self._now, self._wake_at = inputs.now, inputs.wake_at
        self._job = Fields(self._obj)
        self._metadata = self._job.child("metadata")
        self.regarding = regarding(self._obj)
        self.prebuilt = bool(marked(self._metadata, kueue_keys.PREBUILT_WORKLOAD))
        self.leaving = self._metadata.has("deletionTimestamp")
        # ACK's operators for Kubeflow's kinds obey an annotation instead of the suspend field.
        self._annotated = self._kind.group == "kubeflow.org" and asks_kube_queue(self._job)
        self.running = not (self._annotated or is_switched_off(self._kind, self._job))
        self.was_started = self._metadata.child("annotations").has(kueue_keys.ADDITIONS_ANNOTATION)

    @cached_property
    def queue(self) -> QueueRef | None:
        """The queue that the job names. A running job keeps its own while the new one is missing or invalid."""
        named, record = self._named_queue(), self._record
        if not (named and record and self.running and record.admitted and not record.evicted):
            return named
        local = QueueRef(Via.LOCAL_QUEUE, record.namespace, record.spec.text("queueName"))
        own = record.origin.reference(record.namespace) or local
        if named != own and (route := self._facts.direct(named)) and route.problem:
            note = f"It keeps running in its former queue: {route.problem}"
            self._complain(Event(self.regarding, "CannotMove", note, warns=True))
            return own
        return named

    def _named_queue(self) -> QueueRef | None:
        labels, namespace = self._metadata.child("labels"), self.regarding.namespace
        if name := labels.text(kueue_keys.QUEUE_LABEL):
            return QueueRef(Via.LOCAL_QUEUE, namespace, name)
        if self.prebuilt:
            return QueueRef(Via.LOCAL_QUEUE, namespace, self._record.spec.text("queueName") if self._record else "")
        quota = next(filter(None, map(labels.text, kueue_keys.ACK_QUOTA_LABELS)), "")
        own = QueueRef(Via.NAMESPACE, namespace)
        ref = QueueRef(Via.QUOTA_NAME, namespace, quota) if quota else own
        if self._record and self._record.reserved and self._record.origin.via:
            return ref
        return (
            ref
            if not self._member.parent
            and (_takes_suspended_jobs(self._facts, ref) or _takes_suspended_jobs(self._facts, own))
            else None
        )

    @property
    def outcome(self) -> Outcome | None:
        return self._kind.finished(self._job)

    @property
    def active(self) -> bool:
        return (self.running and not self.leaving) or self._kind.active(self._job)

    @property
    def ready(self) -> bool:
        return self.running and self._kind.ready(self._job, self._sets)

    @property
    def reclaimable(self) -> dict[str, int]:
        counts = self._kind.reclaimable(self._job, self._sets)
        return {} if counts and self.runs_elsewhere else counts  # In its next cluster it would start from nothing.

    @property
    def runs_elsewhere(self) -> bool:
        return managed_by(self._kind, self._job) == kueue_keys.MULTIKUEUE

    @property
    def preconditions(self) -> list[Precondition]:
        return [Precondition(self._kind.api, self.regarding.namespace, self.regarding.name, self._member.version)]

    @cached_property
    def draft(self) -> Draft | None:
        return self.queue and Draft(
            self._kind, self._original, self._sets, self.queue, self._member.arrival, self._facts
        )

    def sizes(self, record: Record, pods: Counter[str]) -> dict[str, int] | None:
        if not (record.origin.resizes and self.draft) or self.draft.problem:
            return None
        # Ray's autoscaler edits the RayCluster that these kinds make, so only the pods show the size.
        seen = pods if self._kind.name in ("RayJob", "RayService") else Counter()
        return {each.name: max(each.size, seen[each.name]) for each in self._sets}

    def owners(self) -> list[Object]:
        return [owner_reference(self._obj, controls=True)]

    def unlisted(self, record: Record) -> bool:
        return self.regarding.uid not in record.owners

    def outgrown(self, record: Record) -> bool:
        if self._kind.reruns and record.reserved and Counter(record.reclaimable) - Counter(self.reclaimable):
            return True
        if self.running and self._kind.patches:  # An edit of its runtime does not reach a job that runs.
            return False
        if self.draft and record.origin.needs:
            return self.draft.needs(record.origin.resizes) != record.origin.needs
        return not self.draft or {each.name: each.size for each in self._sets} != record.sizes

    def start(self, record: Record, admission: Admission) -> Step | None:
        if self.running:
            ours = self._added.text("workload") == record.uid
            if not ours:
                return self.stop("", "It was resumed by hand, and lacks what its admission adds")
            return self._follow_size(record, admission) if record.origin.resizes is Resizing.BY_ROUSE else None
        if self._awaits_suspension() or not all(additions.flavors_known(each, self._facts) for each in admission.sets):
            return None
        if not record.status.has("clusterName") and self.runs_elsewhere:
            field = ".".join(self._kind.managed_by)
            raise additions.ConflictError(
                f"{field} is {kueue_keys.MULTIKUEUE}, but {admission.queue} has no MultiKueue check"
            )
        if step := thaw(self._kind, self._member) or self._restore_children():
            return step
        obj = self._restored()
        note = (
            {"workload": record.uid}
            | self._add(obj, record, admission)
            | ({"annotated": True} if self._annotated else {})
        )
        annotations = additions.made(obj, "metadata", "annotations")
        annotations[kueue_keys.ADDITIONS_ANNOTATION] = versioned(note)
        if self._kind.patches and self._added.raw != note:  # Its operator takes them only while it stays suspended.
            return Step([Write("PUT", self._kind.api, obj)])
        if self._kind.patches and not self._kind.patches.read(self._job):
            raise additions.ConflictError(f"Its CustomResourceDefinition lacks {self._kind.patches.field}")
        annotations.pop(kueue_keys.ACK_SUSPEND_ANNOTATION, None)
        self._switch(obj, suspended=False)
        notice = Event(self.regarding, "Started", f"Admitted by {admission.queue}")
        return Step([Write("PUT", self._kind.api, obj)], [notice], [record.precondition])

    def stop(self, reason: str, message: str) -> Step | None:
        if not self.running or self.leaving:
            return None
        obj = unpack(self._member.packed)
        self._switch(obj, suspended=True)
        annotations = additions.made(obj, "metadata", "annotations")
        is_admitted = self._record and self._added.text("workload") == self._record.uid
        note = dict(self._added.raw) | ({} if is_admitted else {"suspendedAt": int(self._now)})
        annotations[kueue_keys.ADDITIONS_ANNOTATION] = versioned(note)
        if self._added.flag("annotated"):
            annotations[kueue_keys.ACK_SUSPEND_ANNOTATION] = "true"
        return Step([Write("PUT", self._kind.api, obj)], [Event(self.regarding, "Stopped", message)])

    def tidy(self) -> Step | None:
        if not self.was_started or self.active or self.leaving or self.outcome or self._awaits_suspension():
            return None
        return thaw(self._kind, self._member) or Step([Write("PUT", self._kind.api, self._restored())])

    def as_admitted(self, admission: Admission) -> Object:
        """Return a copy of the job as its user wrote it, at the admitted size."""
        obj, sizes = self._restored(), {each.name: each.size for each in admission.sets}
        for pod_set in self._sets:
            if pod_set.minimum and (size := sizes.get(pod_set.name, pod_set.size)) < pod_set.size:
                _resize(obj, pod_set, size)
        return obj

    def _awaits_suspension(self) -> bool:
        """Return whether the job ran without an admission, and its operator has yet to confirm that it is suspended.

        Resumed sooner, it would keep pods that lack what the admission adds."""
        since = self._added.integer("suspendedAt")
        if not since or abs(self._now - since) >= _SUSPENSION_TIMEOUT:
            return False
        conditions = read_conditions(self._job.child("status")).items()
        is_confirmed = any(name.endswith("Suspended") and it.holds and it.since >= since for name, it in conditions)
        if is_confirmed and not self.active:
            return False
        self._wake_at(since + _SUSPENSION_TIMEOUT)
        return True

    def _follow_size(self, record: Record, admission: Admission) -> Step | None:
        """Set a running Job's parallelism to what its admission allows."""
        [pod_set], [assignment] = self._sets, admission.sets
        is_short = assignment.size < pod_set.size - record.reclaimable.get(pod_set.name, 0)
        own = self._original.child("spec").integer("parallelism", 1)
        wanted = max(assignment.size, 1) if is_short else own
        if wanted == self._job.child("spec").integer("parallelism", 1):
            return None
        obj, note = unpack(self._member.packed), copy.deepcopy(dict(self._added.raw))
        added = additions.made(note, "sets", pod_set.name)
        added.pop("size", None)
        added.pop("was", None)
        added |= {"size": wanted, "was": {"parallelism": own}} if is_short else {}
        obj["spec"]["parallelism"] = wanted
        obj["metadata"]["annotations"][kueue_keys.ADDITIONS_ANNOTATION] = versioned(note)
        notice = Event(self.regarding, "Resized", f"It now runs {wanted} of its {own} pods at a time")
        return Step([Write("PUT", self._kind.api, obj)], [notice], [record.precondition])

    def _add(self, obj: Object, record: Record, admission: Admission) -> Object:
        """Apply the admission to the job, and return the additions to record in its annotation."""
        sets, done = {each.name: each for each in self._sets}, record.reclaimable
        added = {}
        for assignment in admission.sets:
            if not (pod_set := sets.get(assignment.name)):
                raise additions.ConflictError(f"The job has no pod set {assignment.name}")
            if self._kind.patches:
                template = copy.deepcopy(dict(pod_set.template))
                added[assignment.name] = _only(template, self._add_to(template, record, assignment))
            elif pod_set.implied and _template_at(obj, pod_set) is None:
                template = copy.deepcopy(dict(pod_set.implied))
                additions.made(obj, *map(str, pod_set.path[:-1]))[str(pod_set.path[-1])] = template
                added[assignment.name] = self._add_to(template, record, assignment) | {"implied": True}
            elif (template := _template_at(obj, pod_set)) is not None:
                added[assignment.name] = self._add_to(template, record, assignment)
                if pod_set.minimum and assignment.size < pod_set.size - done.get(assignment.name, 0):
                    added[assignment.name] |= _resize(obj, pod_set, assignment.size)
        if self._kind.patches:
            self._kind.patches.write(obj, added)
            return {"patches": digest(added)}
        return {"sets": added}

    def _add_to(self, template: Object, record: Record, assignment: PodSetAssignment) -> Object:
        added = additions.add(template, record, assignment, self._facts)
        return added | additions.add_gates(template, record, assignment, self._facts)

    def _switch(self, obj: Object, *, suspended: bool) -> None:
        for path in filter(None, (self._kind.suspend, self._kind.also_suspend)):
            additions.made(obj, *path[:-1])[path[-1]] = suspended

    def _restore_children(self) -> Step | None:
        return restore_child_jobs(self._made_by(self.regarding.uid), self._sets) if self._kind.reruns else None

    @cached_property
    def _added(self) -> Fields:
        """What the admission added. If Kueue started the job, that is whatever the Workload's templates lack."""
        if self.was_started:
            return read_versioned(Fields(self._metadata.child("annotations").raw), kueue_keys.ADDITIONS_ANNOTATION)
        record = self._record
        if not (self.running and record and record.reserved) or self.unlisted(record):
            return Fields({})
        sets = [each for each in self._kind.pod_sets(Fields(self._obj), self._facts) if each.name in record.pod_sets]
        names_workload = any(
            descend(Fields(each.template), _ANNOTATIONS).has(kueue_keys.WORKLOAD_ANNOTATION) for each in sets
        )
        if record.origin.digest and not names_workload:
            return Fields({})
        added = {}
        for each in sets:
            stated = record.pod_sets[each.name]
            added[each.name] = additions.beyond(Fields(each.template), stated.child("template"))
            if stated.has("minCount") and each.size < (size := record.sizes[each.name]):
                added[each.name] |= {"size": each.size, "was": {path[-1]: size for path in each.size_paths}}
        return Fields({"workload": record.uid, "sets": added})

    @cached_property
    def _original(self) -> Fields:
        return Fields(self._restored() if self._added.raw else self._obj)

    @cached_property
    def _sets(self) -> list[WorkloadPodSet]:
        return self._kind.pod_sets(self._original, self._facts)

    def _restored(self) -> Object:
        """Return a copy of the job as its user wrote it."""
        obj = unpack(self._member.packed)
        obj["metadata"].get("annotations", {}).pop(kueue_keys.ADDITIONS_ANNOTATION, None)
        if self._kind.patches:
            self._kind.patches.write(obj, {})
        elif self._added.raw:
            for pod_set in self._kind.pod_sets(Fields(obj), self._facts):
                added = self._added.child("sets").child(pod_set.name)
                if added.raw and (template := _template_at(obj, pod_set)) is not None:
                    additions.remove(template, added)
                    if added.flag("implied"):
                        del _at(obj, pod_set.path[:-1])[pod_set.path[-1]]
                for path in pod_set.size_paths if added.has("size") else ():
                    holder, key = _at(obj, path[:-1]), str(path[-1])
                    if holder.get(key) == added.integer("size"):  # Otherwise the user has edited it since.
                        holder[key] = added.child("was").integer(key, holder[key])
        return obj


def _takes_suspended_jobs(facts: Facts, ref: QueueRef) -> bool:
    """Return whether the reference leads to a queue that admits suspended jobs which have no queue label."""
    route = facts.direct(ref)
    return route is not None and facts.policy(route.queue).takes_suspended_jobs


def _at(holder: Any, path: Path) -> Any:
    for step in path:
        holder = holder[step]
    return holder


def _template_at(obj: Object, pod_set: WorkloadPodSet) -> Any:
    with suppress(LookupError, TypeError):
        return _at(obj, pod_set.path) if pod_set.path else None


def _resize(obj: Object, pod_set: WorkloadPodSet, size: int) -> Object:
    was = {}
    for path in pod_set.size_paths:
        holder = _at(obj, path[:-1])
        was[path[-1]], holder[path[-1]] = holder.get(path[-1]), size
    return {"size": size, "was": was}


def _only(template: Object, added: Object) -> Object:
    """Return a patch with only the additions. A list in it replaces the template's."""
    patch: Object = {}
    for part, holder in template.items():
        for field in added.keys() & holder.keys():
            value = holder[field]
            patch.setdefault(part, {})[field] = value if type(value) is list else {k: value[k] for k in added[field]}
    return patch
