"""What users call their work: the object that they made, rather than the pods and Workloads that came of it."""

import re
from typing import NamedTuple

from cache.model.gang import GangKey, JobKey
from cache.model.pod import Pod
from cache.model.terms import Lifetime
from cache.model.workload import Subject, Workload
from cache.state.cluster import ClusterState
from watchers.readers.dialects.volcano import FAMILY as VOLCANO

POD, WORKLOAD, POD_GROUP, GANG = "Pod", "Workload", "PodGroup", "Gang"

_LABELLED = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
}
_MPI_ROLE, _TRAINING_JOB = "training.kubeflow.org/job-role", "training.kubeflow.org/job-name"
_OF_A_STATEFUL_SET = re.compile("statefulset-(.+)-[0-9a-f]{5,8}")
_RAY_SUFFIX = "(-raycluster)?-[a-z0-9]{5}"
_MAKES = {
    "CronJob": ("Job", "-[0-9]+"),
    "TrainJob": ("JobSet", ""),
    "RayJob": ("RayCluster", _RAY_SUFFIX),
    "RayService": ("RayCluster", _RAY_SUFFIX),
}
"""Kinds that leave no mark on their pods: what each makes, and what it adds to its own name for that."""
_SHORT_NAMES = {
    "po": "pod",
    "wl": "workload",
    "kwl": "workload",
    "kueueworkload": "workload",
    "kueueworkloads": "workload",
    "pg": "podgroup",
    "pgs": "podgroup",
    "deploy": "deployment",
    "rs": "replicaset",
    "rc": "replicationcontroller",
    "sts": "statefulset",
    "ds": "daemonset",
    "cj": "cronjob",
    "vj": "job",
    "vcjob": "job",
    "vcjobs": "job",
    "js": "jobset",
    "lws": "leaderworkerset",
}


class Title(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def spells(word: str, kind: str) -> bool:
    """Return whether kubectl would take the word for this kind."""
    word, kind = word.partition(".")[0].lower(), kind.lower()
    return _SHORT_NAMES.get(word, word) in (kind, f"{kind}s", f"{kind}es", f"{kind[:-1]}ies")


def goes_by(title: Title, word: str, name: str) -> bool:
    if title.name == name and spells(word, title.kind):
        return True
    suffixes = (suffix for kind, (made, suffix) in _MAKES.items() if made == title.kind and spells(word, kind))
    return any(re.fullmatch(re.escape(name) + suffix, title.name) for suffix in suffixes)


def makers(pod: Pod) -> list[Title]:
    """Return the pod's owner, after that one's owner where the pod's labels tell it."""
    owner, labels = pod.owner, pod.labels
    if owner is None:
        return []
    found = [Title(pod.namespace, kind, labels[label]) for label, kind in _LABELLED.items() if label in labels]
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix := f"-{labels.get('pod-template-hash')}"):
        found.append(Title(pod.namespace, "Deployment", owner.name.removesuffix(suffix)))
    elif owner.kind == "Job" and labels.get(_MPI_ROLE) == "launcher" and _TRAINING_JOB in labels:
        found.append(Title(pod.namespace, "MPIJob", labels[_TRAINING_JOB]))
    return [*found, Title(pod.namespace, owner.kind, owner.name)]


def title_of(state: ClusterState, record: Pod | Workload) -> Title:
    if isinstance(record, Workload):
        return _of_workload(state, record)
    if record.pod_set and (workload := state.workloads.named_by(record)):
        return _of_workload(state, workload)
    made_by = makers(record) if record.owner else ()
    if not record.membership:
        return made_by[0] if made_by else Title(record.namespace, POD, record.name)
    key = record.membership.gang
    gang = state.gangs.by_key.get(key)
    groups = gang.groups.values() if gang else ()
    if made_by and (key.declarer != POD_GROUP or all(group.owner for group in groups)):
        return made_by[0]
    own = record.membership.rule  # A gang whose pods are all leaving has no rule any more.
    is_declared = (gang and gang.rule) or (own and own.minimum)
    return Title(key.namespace, GANG if is_declared and not groups else POD_GROUP, key.name)


def title_of_job(state: ClusterState, key: JobKey) -> Title | None:
    record = state.record_of(any_uid(state, key))
    return title_of(state, record) if record else None


def any_uid(state: ClusterState, key: JobKey) -> str:
    """Return the uid of the job's pod or workload, or that of one member of its gangs."""
    return key if isinstance(key, str) else next((uid for gang in state.gangs.of_job(key) for uid in gang.members), "")


def _of_workload(state: ClusterState, workload: Workload) -> Title:
    namespace, job = workload.namespace, workload.made_for
    if workload.subject is Subject.GROUP:
        gang = state.gangs.by_key.get(GangKey(namespace, workload.name, VOLCANO))
        if gang and gang.members:
            return title_of(state, next(iter(gang.members.values())).pod)
        # Volcano's controller names a Job's group after the Job and its uid.
        name = workload.name.removesuffix(f"-{workload.owner}") if workload.owner else workload.name
        is_jobs = name not in (workload.name, "podgroup")
        return Title(namespace, "Job", name) if is_jobs else Title(namespace, POD_GROUP, workload.name)
    if job and job.kind == POD and (pod := state.pods.get(workload.owner)) and pod.owner:
        return makers(pod)[0]
    if workload.terms.life is Lifetime.SERVICE and (of_a_set := _OF_A_STATEFUL_SET.fullmatch(workload.name)):
        return Title(namespace, "StatefulSet", of_a_set[1])
    # No pod controls the Workload of a group of pods.
    if job and (job.kind != POD or workload.owner):
        return Title(namespace, job.kind, job.name)
    return Title(namespace, WORKLOAD, workload.name)
