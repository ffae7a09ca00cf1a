"""Jobs and pods, reduced to what links them to a Workload and to each other."""

import hashlib
from dataclasses import dataclass
from sys import intern
from typing import NamedTuple

from watchers.api.protocol import Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.workloads.kinds import POD, STATEFUL_SET, JobKind, kind_of
from watchers.workloads.mirror import pack, version_of
from watchers.workloads.pods import PodState, is_gated, marked, read_pod_state
from watchers.workloads.podsets import descend
from watchers.workloads.progress import Outcome

Key = tuple[str, str]
"""The namespace and the name of a Workload, which need not exist."""

_LONGEST_STEM = 247


class JobFacts(NamedTuple):
    """Enough to answer for a job that has neither a Workload nor pods."""

    namespace: str
    name: str
    created: int
    outcome: Outcome | None


@dataclass(slots=True)
class QueuedObject:
    kind: JobKind
    key: Key | None
    """The Workload that it would have. None for the many that could not be waiting for one."""
    parent: str
    """The uid of the job that made it."""
    version: int
    arrival: int
    packed: bytes = b""
    """The whole object, if it has a key."""
    pod: PodState | None = None
    job: JobFacts | None = None
    """Of a kind that can be suspended."""


def read_member(kind: JobKind, obj: Object) -> QueuedObject:
    root = Fields(obj)
    metadata, version = root.child("metadata"), version_of(obj)
    member = QueuedObject(kind, None, _parent(metadata), version, version)
    if kind.suspend:
        namespace, created = intern(metadata.text("namespace")), metadata.seconds("creationTimestamp")
        member.job = JobFacts(namespace, metadata.text("name"), created, kind.finished(root))
    if name := _workload_of(kind, root):
        member.key = metadata.text("namespace"), name
        member.packed = pack({"apiVersion": kind.api.api_version, "kind": kind.name} | obj)
        member.pod = read_pod_state(root) if kind is POD else None
    return member


def _workload_of(kind: JobKind, root: Fields) -> str:
    """Return the name of the Workload that the object would have, or the empty string if it cannot be queued."""
    metadata, spec = root.child("metadata"), root.child("spec")
    if kind is STATEFUL_SET:
        wants_pods = spec.integer("replicas", 1) and not metadata.has("deletionTimestamp")
        group = marked(descend(spec, ("template", "metadata")), kueue_keys.GROUP_NAME)
        if not wants_pods:
            return ""
        return group or (workload_name(kind, metadata) if is_from_kueue(root) else "")
    if not (_is_managed_pod(root) if kind is POD else _may_be_queued(kind, root)):
        return ""
    group = marked(metadata, kueue_keys.GROUP_NAME) if kind is POD else ""
    return group or marked(metadata, kueue_keys.PREBUILT_WORKLOAD) or workload_name(kind, metadata)


def workload_name(kind: JobKind, metadata: Fields) -> str:
    """Return the name that Kueue gives the job's Workload, so that its Workloads are taken over."""
    name = metadata.text("name")
    digest = hashlib.sha1(
        "\n".join((kind.name, kind.group, name, metadata.text("uid"))).encode(), usedforsecurity=False
    )
    return f"{kind.name.lower()}-{name}"[:_LONGEST_STEM].rstrip(".") + f"-{digest.hexdigest()[:5]}"


def is_from_kueue(stateful_set: Fields) -> bool:
    """Return whether Kueue has left its mark on the template, and nothing else. Its pods then bear no queue."""
    metadata = descend(stateful_set, ("spec", "template", "metadata"))
    is_marked = metadata.child("annotations").text(kueue_keys.SUSPENDING_PARENT_ANNOTATION) == "statefulset"
    return is_marked and not marked(metadata, kueue_keys.GROUP_NAME)


def is_switched_off(kind: JobKind, job: Fields) -> bool:
    return descend(job, kind.suspend[:-1]).flag(kind.suspend[-1])


def managed_by(kind: JobKind, job: Fields) -> str:
    return descend(job, kind.managed_by[:-1]).text(kind.managed_by[-1]) if kind.managed_by else ""


def asks_kube_queue(job: Fields) -> bool:
    return job.child("metadata").child("annotations").text(kueue_keys.ACK_SUSPEND_ANNOTATION) == "true"


def _is_managed_pod(pod: Fields) -> bool:
    """Return whether the pod is queued.

    To stop a pod is to delete it, so the queue label alone is not enough."""
    return is_gated(pod) or pod.child("metadata").child("labels").text(kueue_keys.MANAGED_LABEL) == "true"


def _may_be_queued(kind: JobKind, job: Fields) -> bool:
    if kind.exempt and descend(job, kind.exempt[:-1]).raw.get(kind.exempt[-1]):
        return False
    metadata = job.child("metadata")
    return (
        bool(metadata.child("labels").text(kueue_keys.QUEUE_LABEL) or marked(metadata, kueue_keys.PREBUILT_WORKLOAD))
        or metadata.child("annotations").has(kueue_keys.ADDITIONS_ANNOTATION)
        or is_switched_off(kind, job)
        or asks_kube_queue(job)
    )


def _parent(metadata: Fields) -> str:
    for owner in metadata.children("ownerReferences"):
        kind = kind_of(owner.text("apiVersion"), owner.text("kind"))
        if kind and kind.suspend and owner.flag("controller"):
            return owner.text("uid")
    return ""
