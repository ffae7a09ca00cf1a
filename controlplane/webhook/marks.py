"""Checks the labels and annotations of queued work, while its author can still be told."""

from controlplane.settings.values import is_object_name
from watchers.readers.fields import Fields
from watchers.readers.terms import read_terms
from watchers.workloads import keys
from watchers.workloads.kinds import POD, JobKind
from watchers.workloads.podsets import whole_number

_SWITCH = {"true": True, "false": False}
_SWITCHES = (
    keys.EQUAL_COMPLETIONS_ANNOTATION,
    keys.GROUP_SERVING_ANNOTATION,
    keys.GROUP_FAST_ANNOTATION,
    keys.GROUP_RETRIABLE_ANNOTATION,
)


def check_marks(kind: JobKind, job: Fields) -> None:
    """Notes the first problem in `job`."""
    metadata = job.child("metadata")
    labels, annotations = metadata.child("labels"), metadata.child("annotations")
    _check_name(labels, keys.QUEUE_LABEL, "LocalQueue")
    _check_name(labels, keys.PRIORITY_CLASS_LABEL, "WorkloadPriorityClass")
    for marks in (labels, annotations):
        _check_name(marks, keys.PREBUILT_WORKLOAD, "Workload")
    whole_number(labels, keys.MAX_EXECUTION_LABEL, least=1)
    for key in filter(annotations.has, _SWITCHES):
        annotations.choice(key, _SWITCH)
    read_terms(labels, annotations)
    if kind is POD:
        _check_group(labels, annotations)
    elif not kind.patch:  # Its templates are in another object, which may be made later.
        kind.pod_sets(job, {})


def _check_name(marks: Fields, key: str, kind: str) -> None:
    name = marks.text(key)
    if marks.has(key) and not is_object_name(name):
        marks.reject(key, f"cannot name a {kind}: use lower-case letters and digits, with '-' or '.' between them")


def _check_group(labels: Fields, annotations: Fields) -> None:
    for marks in (labels, annotations):
        _check_name(marks, keys.GROUP_NAME, "Workload")
    named = labels.has(keys.GROUP_NAME) or annotations.has(keys.GROUP_NAME)
    whole_number(annotations, keys.GROUP_TOTAL_ANNOTATION, least=1)
    if named and not annotations.has(keys.GROUP_TOTAL_ANNOTATION):
        annotations.note(keys.GROUP_TOTAL_ANNOTATION, "is missing, and a pod of a group needs it")
    elif not named and annotations.has(keys.GROUP_TOTAL_ANNOTATION):
        labels.note(keys.GROUP_NAME, "is missing, and a pod with a group's total count needs it")
