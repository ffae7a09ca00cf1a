"""Builds the Workload that a job, a pod or a pod group needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from cache.model.queue import QueueRef, Via
from cache.model.terms import CHECKPOINTED_ANNOTATION, NOTICE_ANNOTATION, RECOVERY_ANNOTATION, RUN_TIME_ANNOTATION
from cache.model.workload import Resizing
from controlplane.controllers.workloads.facts import Facts
from controlplane.controllers.workloads.record import Record
from controlplane.controllers.workloads.steps import Lane, Step, Write
from watchers.api.protocol import Object
from watchers.readers import kueue_keys, terms
from watchers.readers.fields import Fields, quote
from watchers.workloads.kinds import WORKLOADS, JobKind
from watchers.workloads.members import Key, managed_by
from watchers.workloads.needs import digest, needs_of
from watchers.workloads.operator_labels import labelled_template
from watchers.workloads.origin import Origin
from watchers.workloads.podsets import WorkloadPodSet, descend, is_elastic, whole_number
from watchers.workloads.repeats import without_repeats
from watchers.workloads.topology import topology_request
from watchers.workloads.workload import MOST_POD_SETS

_COPIED = (*sorted(terms.KEYS), kueue_keys.GATED_BY_ANNOTATION, "traceparent")
_WHILE_RUNNING = (CHECKPOINTED_ANNOTATION, NOTICE_ANNOTATION, RECOVERY_ANNOTATION)
_WORKLOAD_CLASS = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass"}
_POD_CLASS = {"group": "scheduling.k8s.io", "kind": "PriorityClass"}
_CLASS_FIELDS = ("priorityClassRef", "priorityClassName", "priorityClassSource")


class Priority(NamedTuple):
    value: int = 0
    reference: Object | None = None
    missing: str = ""
    """The error message, if the class does not exist."""


def owner_reference(obj: Object, *, controls: bool) -> Object:
    reference = {key: obj[key] for key in ("apiVersion", "kind")}
    return reference | {key: obj["metadata"][key] for key in ("name", "uid")} | {"controller": controls}


def link(workload: Object, owners: list[Object], others: Sequence[Object] = ()) -> None:
    """Set the Workload's owner references. A job controls its Workload, and the pods of a group share theirs."""
    metadata = workload["metadata"]
    metadata["ownerReferences"] = [*others, *owners]
    if owners[0]["controller"]:
        metadata.setdefault("labels", {})[kueue_keys.JOB_UID_LABEL] = owners[0]["uid"]
    else:
        metadata.setdefault("annotations", {})[kueue_keys.GROUP_WORKLOAD_ANNOTATION] = "true"


def _resizing(kind: JobKind, job: Fields) -> Resizing:
    annotations = job.child("metadata").child("annotations")
    has_minimum = kind.name == "Job" and annotations.has(kueue_keys.MIN_PARALLELISM_ANNOTATION)
    if kind.suspend and is_elastic(job):
        if has_minimum or kind.patches:
            annotations.note(
                kueue_keys.ELASTIC_ANNOTATION,
                f"cannot be combined with {kueue_keys.MIN_PARALLELISM_ANNOTATION if has_minimum else f'a {kind.name}'}",
            )
        return Resizing.BY_OWNER
    # With equal completions, the size is that of the work itself.
    is_fixed = (
        annotations.text(kueue_keys.EQUAL_COMPLETIONS_ANNOTATION) == "true"
        or managed_by(kind, job) == kueue_keys.MULTIKUEUE
    )
    return Resizing.BY_ROUSE if has_minimum and not is_fixed else Resizing.NEVER


class Draft:
    """The Workload that a job needs, with the steps that create it or bring a stored one up to date."""

    def __init__(
        self, kind: JobKind, job: Fields, sets: Sequence[WorkloadPodSet], queue: QueueRef, arrival: int, facts: Facts
    ) -> None:
        """For a pod group, `job` is its first pod."""
        self.sets, self._kind, self._job, self._queue = sets, kind, job, queue
        self._arrival, self._facts = arrival, facts
        self._metadata = job.child("metadata")
        self.serves, self.grouped, self.resizes = kind.serves, False, _resizing(kind, job)

    def needs(self, resizes: Resizing) -> str:
        """Return a digest of what quota and nodes are reserved for. Sizes are left out where they may change."""
        specs = [
            [s.name, 0 if resizes else s.size, s.minimum, needs_of(Fields(s.template).child("spec"))] for s in self.sets
        ]
        return digest([list(self._queue), specs])

    @cached_property
    def digest(self) -> str:
        return digest(
            [self._spec, self._marks, self._deadline, self.serves, list(self._queue), *filter(None, [self.resizes])]
        )

    @property
    def problem(self) -> str:
        """Why no Workload can be created, or the empty string."""
        _ = self._spec, self._marks, self.priority  # Reading notes what is wrong.
        if not 0 < len(self.sets) <= MOST_POD_SETS:
            self._job.note("spec", f"makes {len(self.sets)} pod sets, not 1 to {MOST_POD_SETS}")
        return self._job.problem

    @cached_property
    def priority(self) -> Priority:
        labels, annotations = self._metadata.child("labels"), self._metadata.child("annotations")
        if name := labels.text(kueue_keys.PRIORITY_CLASS_LABEL):
            if (value := self._facts.workload_priority(name)) is None:
                return Priority(missing=f"there is no WorkloadPriorityClass {quote(name)}")
            return Priority(value, _WORKLOAD_CLASS | {"name": name})
        if self._queue.via is not Via.LOCAL_QUEUE and annotations.has(kueue_keys.ACK_PRIORITY_ANNOTATION):
            return Priority(whole_number(annotations, kueue_keys.ACK_PRIORITY_ANNOTATION, least=-(2**31)) or 0)
        path = self._kind.priority_class
        names = [descend(self._job, path[:-1]).text(path[-1])] if path else []
        names += [Fields(each.template).child("spec").text("priorityClassName") for each in self.sets]
        name = next(filter(None, names), "")
        if found := self._facts.pod_priority(name):
            return Priority(found.value, _POD_CLASS | {"name": found.name})
        return Priority(missing=f"there is no PriorityClass {quote(name)}" if name else "")

    def create(self, key: Key, owners: list[Object]) -> Step:
        obj: Object = {"apiVersion": WORKLOADS.api_version, "kind": "Workload", "spec": {}}
        obj["metadata"] = {"namespace": key[0], "name": key[1]}
        link(obj, owners)
        origin = self._fill(obj, Origin(created=self._metadata.seconds("creationTimestamp"), arrival=self._arrival))
        self._set_priority(obj, origin)
        rank = (-self.priority.value, origin.created, origin.arrival)
        return Step([Write("POST", WORKLOADS, obj)], lane=Lane.CREATE, rank=rank)

    def rewrite(self, record: Record) -> Step | None:
        """Update a Workload without quota after its job was edited, keeping its position in the queue."""
        if record.origin.digest == self.digest:
            return None
        created = record.origin.created or self._metadata.seconds("creationTimestamp")
        self._fill(record.obj, record.origin._replace(created=created))
        return record.update_step()

    def copy_annotations(self, record: Record) -> Step | None:
        """Copy the annotations that a running job may change to its Workload, where the planner reads them."""
        own, stored = self._metadata.child("annotations"), record.metadata.child("annotations")
        if changed := {
            key: own.text(key) for key in _WHILE_RUNNING if own.has(key) and own.text(key) != stored.text(key)
        }:
            record.obj["metadata"].setdefault("annotations", {}).update(changed)
        return record.update_step() if changed else None

    @property
    def annotation_problem(self) -> str:
        """What is wrong with one of Rouse's annotations, or the empty string."""
        metadata = Fields(self._job.raw).child("metadata")
        terms.read_terms(metadata.child("labels"), metadata.child("annotations"))
        return metadata.problem

    def reclassify(self, record: Record) -> Step | None:
        """Update the priority class. With quota reserved, only one WorkloadPriorityClass may replace another."""
        wanted, stated = self.priority, record.spec.child("priorityClassRef").raw or None
        of_workloads = wanted.reference is not None and wanted.reference["kind"] == _WORKLOAD_CLASS["kind"]
        if wanted.missing or (record.reserved and not (of_workloads and record.priority_class)):
            return None
        if wanted.reference == stated and record.origin.priority in (None, wanted.value):
            return None
        self._set_priority(record.obj, record.origin)
        return record.update_step()

    def _fill(self, obj: Object, origin: Origin) -> Origin:
        """Write the spec, the copied labels and annotations, and the origin into the Workload. Return that origin."""
        kept = {key: obj["spec"][key] for key in ("active", "priority", *_CLASS_FIELDS) if key in obj["spec"]}
        obj["spec"] = kept | self._spec
        for part, marks in self._marks.items():
            others = {key: value for key, value in obj["metadata"].get(part, {}).items() if key not in _COPIED}
            obj["metadata"][part] = others | marks
        by_name = self._queue.via is Via.LOCAL_QUEUE
        origin = origin._replace(
            via="" if by_name else self._queue.via.value,
            quota="" if by_name else self._queue.name,
            deadline=self._deadline,
            serves=self.serves,
            digest=self.digest,
            needs=self.needs(self.resizes),
            resizes=self.resizes,
        )
        if not self.grouped:
            name = self._metadata.text("name")
            origin = origin._replace(api_version=self._kind.api.api_version, kind=self._kind.name, name=name)
        obj["metadata"]["annotations"][kueue_keys.ORIGIN_ANNOTATION] = origin.encoded()
        return origin

    def _set_priority(self, obj: Object, origin: Origin) -> None:
        value, reference, _ = self.priority
        obj["spec"] = {key: each for key, each in obj["spec"].items() if key not in _CLASS_FIELDS}
        obj["spec"] |= {"priority": value} | ({"priorityClassRef": reference} if reference else {})
        noted = origin._replace(priority=value).encoded()
        obj["metadata"].setdefault("annotations", {})[kueue_keys.ORIGIN_ANNOTATION] = noted

    @cached_property
    def _spec(self) -> Object:
        spec: Object = {"podSets": [self._pod_set(each) for each in self.sets]}
        if self._queue.via is Via.LOCAL_QUEUE:
            spec["queueName"] = self._queue.name
        if limit := whole_number(self._metadata.child("labels"), kueue_keys.MAX_EXECUTION_LABEL, least=1):
            spec["maximumExecutionTimeSeconds"] = limit
        return spec

    def _pod_set(self, pod_set: WorkloadPodSet) -> Object:
        labelled = labelled_template(self._kind.name, self._metadata.text("name"), pod_set)
        entry: Object = {"name": pod_set.name, "count": pod_set.size, "template": without_repeats(labelled)}
        if pod_set.minimum is not None and pod_set.minimum < pod_set.size:
            entry["minCount"] = pod_set.minimum
        template = self._job.derived(pod_set.template, *map(str, pod_set.path))
        if request := topology_request(pod_set, descend(template, ("metadata", "annotations"))):
            entry["topologyRequest"] = request
        return entry

    @cached_property
    def _marks(self) -> dict[str, dict[str, str]]:
        holders = {part: self._metadata.child(part) for part in ("labels", "annotations")}
        return {part: {key: each.text(key) for key in _COPIED if key in each.raw} for part, each in holders.items()}

    @cached_property
    def _deadline(self) -> int:
        """The most seconds that the job can run, by its own deadline or by what all its pod templates state, or 0."""
        path = self._kind.deadline
        value = descend(self._job, path[:-1]).raw.get(path[-1]) if path and not self.grouped else None
        bounds = [value] if type(value) is int and value > 0 else []
        stated = [self._run_time_of(each) for each in self.sets]
        if stated and all(stated) and not self.serves:
            bounds.append(max(stated))
        return min(bounds, default=0)

    def _run_time_of(self, pod_set: WorkloadPodSet) -> int:
        template = Fields(pod_set.template)
        stated = terms.read_duration(descend(template, ("metadata", "annotations")), RUN_TIME_ANNOTATION)
        limits = filter(None, (stated, template.child("spec").integer("activeDeadlineSeconds", least=1)))
        waves = -(-self._job.child("spec").integer("completions", pod_set.size) // max(pod_set.size, 1))
        return min(limits, default=0) * max(waves, 1)
