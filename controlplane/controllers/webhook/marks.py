"""Validates the labels and annotations of queued work, while its author can still get an error."""

from collections.abc import Iterator
from difflib import get_close_matches

from controlplane.runtime.settings.values import is_object_name
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, quote
from watchers.readers.terms import EDITED_BY_USERS, read_terms
from watchers.workloads.kinds import POD, JobKind
from watchers.workloads.podsets import descend, whole_number

_PREFIX = "rouse.scheduler/"
_NAMES = [key.removeprefix(_PREFIX) for key in EDITED_BY_USERS]
_SWITCH = {"true": True, "false": False}
_SWITCHES = (
    kueue_keys.ELASTIC_ANNOTATION,
    kueue_keys.EQUAL_COMPLETIONS_ANNOTATION,
    kueue_keys.GROUP_SERVING_ANNOTATION,
    kueue_keys.GROUP_FAST_ANNOTATION,
    kueue_keys.GROUP_RETRIABLE_ANNOTATION,
)


def check_marks(kind: JobKind, job: Fields) -> None:
    """Record the first problem in `job.problem`."""
    metadata = job.child("metadata")
    labels, annotations = metadata.child("labels"), metadata.child("annotations")
    _check_name(labels, kueue_keys.QUEUE_LABEL, "LocalQueue")
    _check_name(labels, kueue_keys.PRIORITY_CLASS_LABEL, "WorkloadPriorityClass")
    for marks in (labels, annotations):
        _check_name(marks, kueue_keys.PREBUILT_WORKLOAD, "Workload")
    whole_number(labels, kueue_keys.MAX_EXECUTION_LABEL, least=1)
    for key in filter(annotations.has, _SWITCHES):
        annotations.choice(key, _SWITCH)
    read_terms(labels, annotations)
    if kind is POD:
        _check_group(labels, annotations)
    elif kind.name != "TrainJob":  # Its templates are in another object, which may be made later.
        kind.pod_sets(job, {})


def marks_without_effect(job: Fields) -> Iterator[str]:
    """Yield a warning for each of Rouse's annotations that is misspelt, or written as a label."""
    for metadata in (("metadata",), ("spec", "template", "metadata")):
        for part in ("labels", "annotations"):
            for key in descend(Fields(job.raw), (*metadata, part)).raw:
                near = key.startswith(_PREFIX) and get_close_matches(key.removeprefix(_PREFIX).lower(), _NAMES, 1, 0.7)
                if near and (part, key) != ("annotations", meant := _PREFIX + near[0]):
                    field = f"{'.'.join(metadata)}.{part}[{quote(key)}]"
                    yield f"{field} has no effect; did you mean the annotation {meant}?"


def _check_name(marks: Fields, key: str, kind: str) -> None:
    name = marks.text(key)
    if marks.has(key) and not is_object_name(name):
        marks.reject(key, f"cannot name a {kind}: use lower-case letters and digits, with '-' or '.' between them")


def _check_group(labels: Fields, annotations: Fields) -> None:
    for marks in (labels, annotations):
        _check_name(marks, kueue_keys.GROUP_NAME, "Workload")
    named = labels.has(kueue_keys.GROUP_NAME) or annotations.has(kueue_keys.GROUP_NAME)
    whole_number(annotations, kueue_keys.GROUP_TOTAL_ANNOTATION, least=1)
    if named and not annotations.has(kueue_keys.GROUP_TOTAL_ANNOTATION):
        annotations.note(kueue_keys.GROUP_TOTAL_ANNOTATION, "is missing, and a pod of a group needs it")
    elif not named and annotations.has(kueue_keys.GROUP_TOTAL_ANNOTATION):
        labels.note(kueue_keys.GROUP_NAME, "is missing, and a pod with a group's total count needs it")
