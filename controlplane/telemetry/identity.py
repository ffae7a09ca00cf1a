"""Which trace a job belongs to. It follows from the cluster's objects, so every replica finds the same."""

import hashlib
import re
from typing import NamedTuple

from cache.model.gang import GangsKey, GroupApi, JobKey
from cache.model.pod import Pod
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState

# A later version may append fields. W3C Trace Context forbids version ff, and ids of zeros.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{53}.)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?"
)


class Parent(NamedTuple):
    trace_id: int
    span_id: int
    sampled: bool


class Identity(NamedTuple):
    seed: str
    """What the ids are derived from: the uid of the object that stands for the whole job."""
    traceparent: str
    kind: str
    namespace: str
    name: str
    created: int
    leads: bool = True
    """False for pods in their workload's trace."""

    @property
    def parent(self) -> Parent | None:
        match = self.traceparent and _TRACEPARENT.fullmatch(self.traceparent)
        return Parent(int(match[1], 16), int(match[2], 16), bool(int(match[3], 16) & 1)) if match else None

    def ids(self) -> tuple[int, int]:
        """Return the ids of the trace and of its job's root span."""
        digest, parent = hashlib.sha256(self.seed.encode()).digest(), self.parent
        return parent.trace_id if parent else int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])


def record_of(state: ClusterState, key: JobKey) -> Pod | Workload | None:
    """Return the job's record. For gangs it is one of their pods: if it can be had at once, one that waits."""
    if isinstance(key, str):
        return state.pods.get(key) or state.workloads.by_uid.get(key)
    gangs = state.gangs.of_job(key)
    waiting = (pod for gang in gangs for pods in gang.waiting.values() for pod in pods.values())
    return next(waiting, None) or next((each.pod for gang in gangs for each in reversed(gang.members.values())), None)


def kind_of(key: JobKey, record: Pod | Workload) -> str:
    return (
        record.subject.value if isinstance(record, Workload) else Subject.POD.value if isinstance(key, str) else "gang"
    )


def identify(state: ClusterState, key: JobKey, record: Pod | Workload) -> Identity:
    kind = kind_of(key, record)
    if isinstance(record, Workload):
        name = record.made_for.name if record.made_for else record.name
        return Identity(record.owner or record.uid, record.traceparent, kind, record.namespace, name, record.created)
    if isinstance(key, str):
        own = Identity(record.uid, record.traceparent, kind, record.namespace, record.name, record.created)
    else:
        own = _of_gangs(state, key, record)
    if workload := state.workloads.named_by(record):
        return own._replace(seed=workload.owner or workload.uid, traceparent=workload.traceparent, leads=False)
    return own


def _of_gangs(state: ClusterState, key: GangsKey, member: Pod) -> Identity:
    namespace, name, family = key[0]
    gang = state.gangs.by_key.get(key[0])
    if gang and (group := next((gang.groups[api] for api in GroupApi if api in gang.groups), None)):
        traceparent = group.traceparent or member.traceparent
        return Identity(group.owner or group.uid, traceparent, "gang", namespace, name, group.created)
    # No object stands for it. The time tells it from an earlier gang of the same name.
    created = gang.oldest[0] if gang and gang.oldest else member.created
    return Identity(f"{namespace}/{name}/{family}/{created}", member.traceparent, "gang", namespace, name, created)
