"""ACK's labels and annotations, which it also accepts in Koordinator's spelling."""

import orjson

from cache.model.gang import Counting, GangKey, GangRule
from cache.model.queue import QueueRef, Via
from watchers.readers.dialects.declaration import GANG_NAME, Stated, read_minimum, read_name, stated
from watchers.readers.fields import Fields
from watchers.readers.kueue_keys import ACK_QUOTA_LABELS

NAME_LABELS = ("pod-group.scheduling.sigs.k8s.io/name", "pod-group.scheduling.sigs.k8s.io")
NAME_ANNOTATION = "gang.scheduling.koordinator.sh/name"
MAX_TOGETHER = 64

_MINIMUM = "pod-group.scheduling.sigs.k8s.io/min-available"
_POLICY = "pod-group.scheduling.sigs.k8s.io/match-policy"
_GROUPS = "pod-group.scheduling.sigs.k8s.io/groups"
_KOORDINATOR_MINIMUM = "gang.scheduling.koordinator.sh/min-available"
_KOORDINATOR_POLICY = "gang.scheduling.koordinator.sh/match-policy"
_KOORDINATOR_GROUPS = "gang.scheduling.koordinator.sh/groups"
_GPU_JOB, _GPU_REPLICAS = "gpu-topology", "gpu-topology-replica"
_POLICIES = {
    "only-waiting": Counting.NONE,
    "waiting-and-running": Counting.RUNNING,
    "waiting-running-succeed": Counting.RUNNING_AND_SUCCEEDED,
    "once-satisfied": Counting.ONCE,
}

KEYS = frozenset(
    (*NAME_LABELS, NAME_ANNOTATION, _MINIMUM, _GROUPS, _KOORDINATOR_MINIMUM, _KOORDINATOR_GROUPS, _GPU_REPLICAS)
)
"""A pod with none of these is in no gang of this dialect."""


def read_quota(namespace: str, labels: Fields) -> QueueRef | None:
    for key in ACK_QUOTA_LABELS:
        if key in labels.raw and (name := labels.text(key)):
            return QueueRef(Via.QUOTA_NAME, namespace, name)
    return None


def read_pod_rule(gang: GangKey, labels: Fields, annotations: Fields) -> GangRule | None:
    minimum = _minimum(labels, annotations)
    rule = read_options(gang, labels, annotations, minimum.value if minimum else 0)
    if rule == GangRule(0):
        return None
    if rule.counting is None and (annotations.has(NAME_ANNOTATION) or annotations.has(_KOORDINATOR_MINIMUM)):
        return rule._replace(counting=Counting.ONCE)
    return rule


def read_options(gang: GangKey, labels: Fields, annotations: Fields, minimum: int) -> GangRule:
    """Return the match policy and the gang group, which stand on a pod or on a PodGroup."""
    places = ((labels, _POLICY), (annotations, _KOORDINATOR_POLICY))
    counting = next((holder.choice(key, _POLICIES) for holder, key in places if holder.has(key)), None)
    groups = _groups(labels, annotations)
    together = {gang, *(GangKey(namespace, name, gang.family) for namespace, name in (groups.value if groups else ()))}
    return GangRule(minimum, counting=counting, together=tuple(sorted(together)) if len(together) > 1 else ())


def read_gpu_job(labels: Fields) -> tuple[Stated[str], int] | None:
    """Return the name and the size of a topology-aware GPU job.

    Arena writes `true` for both, which declares no gang."""
    if labels.text(_GPU_REPLICAS).strip() in ("", "true"):
        return None
    name, size = stated(read_name, (labels, _GPU_JOB)), read_minimum(labels, _GPU_REPLICAS)
    if name is None:
        labels.note(_GPU_REPLICAS, f"needs the job's name, in label {_GPU_JOB}")
    return (name, size) if name and size else None


def refuse_nameless(labels: Fields, annotations: Fields) -> None:
    if orphan := _minimum(labels, annotations) or _groups(labels, annotations):
        orphan.holder.note(
            orphan.key, f"needs the gang's name, in label {NAME_LABELS[0]} or annotation {NAME_ANNOTATION}"
        )


def _minimum(labels: Fields, annotations: Fields) -> Stated[int] | None:
    return stated(read_minimum, (labels, _MINIMUM), (annotations, _KOORDINATOR_MINIMUM))


def _groups(labels: Fields, annotations: Fields) -> Stated[frozenset[tuple[str, str]]] | None:
    return stated(_read_groups, (labels, _GROUPS), (annotations, _GROUPS), (annotations, _KOORDINATOR_GROUPS))


def _read_groups(holder: Fields, key: str) -> frozenset[tuple[str, str]] | None:
    try:
        entries = orjson.loads(holder.text(key).strip() or "[]")
    except orjson.JSONDecodeError:
        holder.reject(key, "is not valid JSON")
        return None
    if isinstance(entries, list) and len(entries) > MAX_TOGETHER:
        holder.note(key, f"lists more than {MAX_TOGETHER} gangs")
        return None
    if isinstance(entries, list) and all(isinstance(entry, str) for entry in entries):
        pairs = frozenset(entry.strip().partition("/")[::2] for entry in entries)
        if all(GANG_NAME.fullmatch(part) for pair in pairs for part in pair):
            return pairs or None
    holder.reject(key, 'is not a JSON array of "namespace/name" strings')
    return None
