"""A queued pod, reduced to what its group needs, so that a large group is reviewed without parsing its pods."""

from typing import NamedTuple

from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads import progress
from watchers.workloads.needs import digest, needs_of
from watchers.workloads.podsets import MAIN, whole_number

STOP_CONDITION = "TerminationTarget"

_is_ready, _is_told_to_stop = progress.has_condition("Ready"), progress.has_condition(STOP_CONDITION)


class PodState(NamedTuple):
    name: str
    created: int
    grouped: bool
    total: int
    """The size of its group, or 0 if that cannot be read."""
    role: str
    """The name of its pod set."""
    gated: bool
    ready: bool
    outcome: progress.Outcome | None
    due_gone: int
    """Of a terminating pod: when its grace period ends."""
    told_to_stop: bool
    serves: bool
    fast: bool
    retriable: bool
    controlled: bool
    """Whether something would make it again."""
    pinned: bool
    """Whether it has Kueue's finalizer."""

    @property
    def live(self) -> bool:
        return not (self.outcome or self.due_gone)


def read_pod_state(pod: Fields) -> PodState:
    metadata = pod.child("metadata")
    annotations, gated = metadata.child("annotations"), is_gated(pod)
    grouped = bool(marked(metadata, kueue_keys.GROUP_NAME))
    pod_set = "" if gated else metadata.child("labels").text(kueue_keys.POD_SET_LABEL)
    role = pod_set or annotations.text(kueue_keys.ROLE_ANNOTATION) if grouped else MAIN
    return PodState(
        name=metadata.text("name"),
        created=metadata.seconds("creationTimestamp"),
        grouped=grouped,
        total=(whole_number(annotations, kueue_keys.GROUP_TOTAL_ANNOTATION, least=1) or 0) if grouped else 1,
        role=role or digest(needs_of(pod.child("spec")), 8),
        gated=gated,
        ready=_is_ready(pod),
        outcome=progress.pod_finished(pod),
        due_gone=metadata.seconds("deletionTimestamp"),
        told_to_stop=_is_told_to_stop(pod),
        serves=grouped and annotations.text(kueue_keys.GROUP_SERVING_ANNOTATION) == "true",
        fast=grouped and annotations.text(kueue_keys.GROUP_FAST_ANNOTATION) == "true",
        retriable=annotations.text(kueue_keys.GROUP_RETRIABLE_ANNOTATION) != "false",
        controlled=any(each.flag("controller") for each in metadata.children("ownerReferences")),
        pinned=kueue_keys.POD_FINALIZER in metadata.texts("finalizers"),
    )


def marked(metadata: Fields, key: str) -> str:
    return metadata.child("annotations").text(key) or metadata.child("labels").text(key)


def is_gated(pod: Fields) -> bool:
    return any(gate.text("name") == kueue_keys.ADMISSION_GATE for gate in pod.child("spec").children("schedulingGates"))
