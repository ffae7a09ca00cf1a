"""A Workload object, as one reconciliation reads and edits it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from cache.model.workload import Workload
from controlplane.controllers.workloads.steps import Event, Lane, Precondition, Step, Write, regarding
from controlplane.kube.writers.timestamps import stamp
from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads import conditions as types
from watchers.workloads.conditions import Condition, read_conditions
from watchers.workloads.kinds import WORKLOADS, JobKind, kind_of
from watchers.workloads.mirror import version_of
from watchers.workloads.origin import read_origin
from watchers.workloads.podsets import MAIN

JOB_ENDED = ("Succeeded", "Failed")
"""The reasons of a Finished condition which say that the job ran to its end."""
_LONGEST_MESSAGE = 32_000


class WorkloadOwner(NamedTuple):
    kind: JobKind
    name: str


class Record:
    def __init__(self, obj: Object, now: float) -> None:
        """The record edits `obj` in place. `now` is in Unix seconds."""
        self.obj, self.now = obj, now
        self.raw_spec: Object = obj.setdefault("spec", {})
        self.raw_status: Object = obj.setdefault("status", {})
        root = Fields(obj)
        self.metadata, self.spec, self.status = root.child("metadata"), root.child("spec"), root.child("status")
        self.uid, self.name = self.metadata.text("uid"), self.metadata.text("name")
        self.namespace = self.metadata.text("namespace")
        self.conditions = read_conditions(self.status)
        self.origin = read_origin(self.metadata.child("annotations"))

    @property
    def reserved(self) -> bool:
        return self.status.has("admission")

    @property
    def admitted(self) -> bool:
        return self.reserved and self.conditions[types.ADMITTED].holds

    @property
    def evicted(self) -> bool:
        return self.conditions[types.EVICTED].holds

    @property
    def finished(self) -> bool:
        return self.conditions[types.FINISHED].holds

    @property
    def checks(self) -> Sequence[Fields]:
        return self.status.children("admissionChecks")

    @property
    def reclaimable(self) -> dict[str, int]:
        return {each.text("name"): each.integer("count") for each in self.status.children("reclaimablePods")}

    @property
    def precondition(self) -> Precondition:
        return Precondition(WORKLOADS, self.namespace, self.name, version_of(self.obj))

    @cached_property
    def pod_sets(self) -> dict[str, Fields]:
        return {each.text("name", MAIN): each for each in self.spec.children("podSets")}

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: each.integer("count", 1) for name, each in self.pod_sets.items()}

    @property
    def admitted_sizes(self) -> dict[str, int]:
        """How many pods of each pod set the admission is for."""
        assignments = self.status.child("admission").children("podSetAssignments")
        return {
            (name := each.text("name", MAIN)): each.integer("count", self.sizes.get(name, 0)) for each in assignments
        }

    @property
    def leaving(self) -> bool:
        return self.metadata.has("deletionTimestamp")

    @property
    def priority_class(self) -> str:
        """The name of its WorkloadPriorityClass."""
        if self.spec.text("priorityClassSource") == kueue_keys.KUEUE + "workloadpriorityclass":
            return self.spec.text("priorityClassName")
        reference = self.spec.child("priorityClassRef")
        return reference.text("name") if reference.text("kind") == "WorkloadPriorityClass" else ""

    @property
    def is_linked(self) -> bool:
        """Whether the Workload was created for its owners or adopted by them, and so is deleted with them."""
        labels, annotations = self.metadata.child("labels"), self.metadata.child("annotations")
        return bool(self.owners) and (
            labels.has(kueue_keys.JOB_UID_LABEL) or annotations.has(kueue_keys.GROUP_WORKLOAD_ANNOTATION)
        )

    @cached_property
    def owners(self) -> dict[str, WorkloadOwner]:
        """The owners whose kinds Rouse manages, by uid."""
        owners = {}
        for each in self.metadata.children("ownerReferences"):
            if kind := kind_of(each.text("apiVersion"), each.text("kind")):
                owners[each.text("uid")] = WorkloadOwner(kind, each.text("name"))
        uid = self.metadata.child("labels").text(kueue_keys.JOB_UID_LABEL)
        if uid and (kind := kind_of(self.origin.api_version, self.origin.kind)):
            owners[uid] = WorkloadOwner(kind, self.origin.name)
        return owners

    @property
    def has_foreign_job(self) -> bool:
        """Whether the Workload belongs to a job of another kind, whose own controller stops it and frees its quota."""
        return not self.owners and any(each.flag("controller") for each in self.metadata.children("ownerReferences"))

    def lacking_domains(self, workload: Workload) -> list[str]:
        """Return the pod sets that require a topology, but got their quota before there were nodes."""
        required = {each.name for each in workload.templates if each.size and each.layout and each.layout.required}
        assignments = self.status.child("admission").children("podSetAssignments")
        unplaced = (each.text("name", MAIN) for each in assignments if not each.has("topologyAssignment"))
        return [name for name in unplaced if name in required]

    def set(self, kind: str, holds: bool, reason: str, message: str, *, anew: bool = False) -> None:
        """Set a condition. `anew` renews its transition time even if its status is unchanged."""
        old = self.conditions[kind]
        since = old.since if old.reason and old.holds == holds and not anew else int(self.now)
        self.conditions[kind] = Condition(holds, reason, message[:_LONGEST_MESSAGE], since)
        condition = {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "lastTransitionTime": stamp(since),
            "observedGeneration": self.metadata.integer("generation"),
        }
        listed = {each.text("type"): each.raw for each in self.status.children("conditions")}
        self.raw_status["conditions"] = list((listed | {kind: condition}).values())

    def unset(self, kind: str) -> None:
        if self.conditions.pop(kind, None):
            kept = [each.raw for each in self.status.children("conditions") if each.text("type") != kind]
            self.raw_status["conditions"] = kept

    def annotate(self, key: str, value: str) -> None:
        self.obj["metadata"].setdefault("annotations", {})[key] = value

    def notice(self, reason: str, note: str, *, warns: bool = False) -> Event:
        return Event(regarding(self.obj), reason, note, warns)

    def status_step(self, *notices: Event, lane: Lane = Lane.URGENT) -> Step:
        return Step([Write("PUT", WORKLOADS, self.obj, "status")], notices, lane=lane)

    def update_step(self, *notices: Event) -> Step:
        return Step([Write("PUT", WORKLOADS, self.obj)], notices)

    def delete_step(self, preconditions: Sequence[Precondition] = ()) -> Step:
        return Step([Write("DELETE", WORKLOADS, self.obj)], preconditions=preconditions)

    def unpin_step(self) -> Step | None:
        """Remove the finalizer that Kueue left."""
        return self.update_step() if drop_finalizer(self.obj, kueue_keys.WORKLOAD_FINALIZER) else None


def drop_finalizer(obj: Object, name: str) -> bool:
    listed = obj["metadata"].get("finalizers") or ()
    if name in listed:
        obj["metadata"]["finalizers"] = [each for each in listed if each != name]
    return name in listed
