"""What each kind of job says, in its status, about how far it has come."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from watchers.readers.dialects.upstream import count_failed_indexes
from watchers.readers.fields import Fields
from watchers.workloads.podsets import WorkloadPodSet, descend, job_size


class Outcome(NamedTuple):
    succeeded: bool
    message: str = ""


Finished = Callable[[Fields], Outcome | None]
Active = Callable[[Fields], bool]
Ready = Callable[[Fields, Sequence[WorkloadPodSet]], bool]
Reclaimable = Callable[[Fields, Sequence[WorkloadPodSet]], dict[str, int]]
"""By pod set: how many of its pods will never be needed again."""


def _true_condition(job: Fields, kind: str) -> Fields | None:
    conditions = job.child("status").children("conditions")
    return next((each for each in conditions if each.text("type") == kind and each.text("status") == "True"), None)


def never(*_: object) -> None:
    return None


def nothing(*_: object) -> dict[str, int]:
    return {}


def ends_with(success: str) -> Finished:
    def finished(job: Fields) -> Outcome | None:
        for kind in (success, "Failed"):
            if condition := _true_condition(job, kind):
                return Outcome(kind == success, condition.text("message"))
        return None

    return finished


def has_condition(*kinds: str) -> Callable[..., bool]:
    return lambda job, *_: any(_true_condition(job, kind) for kind in kinds)


def ray_ready(*path: str) -> Callable[..., bool]:
    return lambda job, *_: descend(job, path).text("state") == "ready"


def ray_job_finished(job: Fields) -> Outcome | None:
    status = job.child("status")
    if status.text("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed"):
        return Outcome(status.text("jobStatus") == "SUCCEEDED", status.text("message"))
    return None


def ray_job_active(job: Fields) -> bool:
    return job.child("status").text("jobDeploymentStatus") not in ("", "Suspended")


def pod_finished(pod: Fields) -> Outcome | None:
    status = pod.child("status")
    phase = status.text("phase")
    return Outcome(phase == "Succeeded", status.text("message")) if phase in ("Succeeded", "Failed") else None


def pod_active(pod: Fields) -> bool:
    return pod_finished(pod) is None


def replicas_ready(job: Fields, sets: Sequence[WorkloadPodSet]) -> bool:
    return job.child("status").integer("readyReplicas") >= sum(each.size for each in sets)


def replicas_active(job: Fields) -> bool:
    return job.child("status").integer("replicas") > 0


def job_ready(job: Fields, _: Sequence[WorkloadPodSet]) -> bool:
    spec, status = job.child("spec"), job.child("status")
    succeeded = status.integer("succeeded") + len(status.child("uncountedTerminatedPods").texts("succeeded"))
    size = job_size(spec)
    needed = min(size, spec.integer("completions", size) - count_failed_indexes(status))
    return status.integer("ready") + succeeded >= needed


def job_active(job: Fields) -> bool:
    return job.child("status").integer("active") > 0


def job_reclaimable(job: Fields, sets: Sequence[WorkloadPodSet]) -> dict[str, int]:
    spec, status = job.child("spec"), job.child("status")
    done = status.integer("succeeded") + count_failed_indexes(status)
    left = max(spec.integer("completions", spec.integer("parallelism", 1)) - done, 0)
    return {each.name: each.size - left for each in sets if done > 0 and each.size > max(left, 1)}


def roles_active(job: Fields) -> bool:
    roles = job.child("status").child("replicaStatuses")
    return any(roles.child(role).integer("active") > 0 for role in roles.raw)


class ChildJobs(NamedTuple):
    """A list in the status that counts child Jobs by pod set."""

    field: str

    def ready(self, job: Fields, sets: Sequence[WorkloadPodSet]) -> bool:
        up = sum(each.integer("ready") + each.integer("succeeded") for each in self._entries(job))
        return up >= sum(each.replicas for each in sets)

    def active(self, job: Fields) -> bool:
        return any(each.integer("active") > 0 for each in self._entries(job))

    def reclaimable(self, job: Fields, sets: Sequence[WorkloadPodSet]) -> dict[str, int]:
        """Return the pods of the child Jobs that have succeeded.

        A JobSet that may still restart runs its finished replicas again, so it gives nothing back."""
        if job.child("status").integer("restarts") < descend(job, ("spec", "failurePolicy")).integer("maxRestarts"):
            return {}
        done = {each.text("name").lower(): each.integer("succeeded") for each in self._entries(job)}
        return {
            each.name: done[each.name] * each.size // each.replicas
            for each in sets
            if 0 < done.get(each.name, 0) <= each.replicas
        }

    def _entries(self, job: Fields) -> Sequence[Fields]:
        return job.child("status").children(self.field)
