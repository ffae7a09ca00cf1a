"""Where each kind of job keeps its pod templates, and how many pods it makes of each."""

import re
from collections.abc import Callable
from typing import NamedTuple, Protocol

from watchers.readers import kueue_keys
from watchers.readers.dialects import upstream
from watchers.readers.fields import Fields, Raw

Path = tuple[str | int, ...]
"""From an object's root."""

MAIN = "main"
_AUTOSCALER_RESOURCES = {"requests": {"cpu": "500m", "memory": "512Mi"}}
_SUBMITTER_RESOURCES = {"requests": {"cpu": "500m", "memory": "200Mi"}}
_SUBMITTER_LIMITS = {"limits": {"cpu": "1", "memory": "1Gi"}}


class Runtimes(Protocol):
    def get(self, key: tuple[str, str], /) -> Raw | None:
        """Return a training runtime, by namespace and name. A ClusterTrainingRuntime has the empty namespace."""


class WorkloadPodSet(NamedTuple):
    name: str
    template: Raw
    size: int
    path: Path = ()
    """Where the job has the template. Empty when the template is not in the job."""
    minimum: int | None = None
    size_paths: tuple[Path, ...] = ()
    """The fields that a partial admission rewrites."""
    replicas: int = 1
    """Among how many Jobs its pods are divided."""
    index_label: str = ""
    """The label in which its pods bear their rank."""
    implied: Raw | None = None
    """The template that its operator assumes where `path` has none. Admission writes it out, to add to it."""


PodSets = Callable[[Fields, Runtimes], list[WorkloadPodSet]]
"""Notes in the job's fields whatever keeps it from being queued."""


def descend(holder: Fields, path: tuple[str, ...]) -> Fields:
    for step in path:
        holder = holder.child(step)
    return holder


def whole_number(holder: Fields, key: str, least: int) -> int | None:
    """Read an int32 that is written as text, as in a label."""
    if not holder.has(key):
        return None
    text = holder.text(key).strip()
    digits = text.removeprefix("-")
    if digits.isascii() and digits.isdigit() and len(digits) <= 10 and least <= int(text) < 2**31:
        return int(text)
    holder.reject(key, f"is not an integer from {least} to {2**31 - 1}")
    return None


def _template(holder: Fields) -> Raw:
    if not holder.has("template"):
        holder.note("template", "is missing")
    return holder.child("template").raw


def is_elastic(job: Fields) -> bool:
    return job.child("metadata").child("annotations").text(kueue_keys.ELASTIC_ANNOTATION) == "true"


def _with_container(pod_set: WorkloadPodSet, container: Raw) -> WorkloadPodSet:
    pod = Fields(pod_set.template).child("spec")
    containers = [*(each.raw for each in pod.children("containers")), container]
    return pod_set._replace(template={**pod_set.template, "spec": {**pod.raw, "containers": containers}})


def pod_set_name(name: str) -> str:
    """Return the name as a DNS label, which Kueue's CRD demands."""
    return re.sub("[^a-z0-9]+", "-", name.lower())[:63].strip("-") or "workers"


def job_size(spec: Fields) -> int:
    parallelism = spec.integer("parallelism", 1, least=0)
    return min(parallelism, spec.integer("completions", parallelism, least=0))


def of_job(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    spec, annotations = job.child("spec"), job.child("metadata").child("annotations")
    size, minimum = job_size(spec), whole_number(annotations, kueue_keys.MIN_PARALLELISM_ANNOTATION, least=1)
    if minimum is not None and minimum > size:
        annotations.reject(kueue_keys.MIN_PARALLELISM_ANNOTATION, f"is more than the job's {size} pods")
    indexed = spec.text("completionMode") == "Indexed"
    size_paths: tuple[Path, ...] = (("spec", "parallelism"),)
    if annotations.text(kueue_keys.EQUAL_COMPLETIONS_ANNOTATION) == "true":
        if not indexed or spec.raw.get("completions") != spec.raw.get("parallelism"):
            annotations.note(
                kueue_keys.EQUAL_COMPLETIONS_ANNOTATION, "needs an Indexed Job with completions = parallelism"
            )
        size_paths += (("spec", "completions"),)
    rank = upstream.INDEX if indexed else ""
    return [WorkloadPodSet(MAIN, _template(spec), size, ("spec", "template"), minimum, size_paths, index_label=rank)]


def of_pod(pod: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    metadata, spec = pod.child("metadata"), pod.child("spec")
    marks = {key: metadata.raw[key] for key in ("labels", "annotations") if metadata.has(key)}
    ungated = {key: value for key, value in spec.raw.items() if key != "schedulingGates"}
    return [WorkloadPodSet(MAIN, {"metadata": marks, "spec": ungated}, 1)]


def of_replicas(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    spec = job.child("spec")
    return [WorkloadPodSet(MAIN, _template(spec), spec.integer("replicas", 1, least=0), ("spec", "template"))]


def of_leaders_and_workers(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    """Return the pods of all a LeaderWorkerSet's groups. Each group is admitted by itself."""
    spec = job.child("spec")
    group, replicas = spec.child("leaderWorkerTemplate"), spec.integer("replicas", 1, least=0)
    if not group.has("workerTemplate"):
        group.note("workerTemplate", "is missing")
    leader = group.child("leaderTemplate" if group.has("leaderTemplate") else "workerTemplate").raw
    workers = replicas * (group.integer("size", 1, least=1) - 1)
    return [
        WorkloadPodSet("leader", leader, replicas, replicas=replicas),
        WorkloadPodSet("worker", group.child("workerTemplate").raw, workers, replicas=replicas),
    ]


def of_jobset(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
    sets = []
    for index, entry in enumerate(job.child("spec").children("replicatedJobs")):
        spec, replicas = entry.child("template").child("spec"), entry.integer("replicas", 1, least=0)
        sets.append(
            WorkloadPodSet(
                entry.required_text("name").lower(),
                _template(spec),
                replicas * job_size(spec),
                ("spec", "replicatedJobs", index, "template", "spec", "template"),
                replicas=replicas,
                index_label=upstream.INDEX,
            )
        )
    return sets


def of_roles(field: str, *roles: str) -> PodSets:
    """Return the reader of a Kubeflow job's pod sets. Kubeflow's operators ignore the case of a role's name."""
    order = [role.lower() for role in roles]

    def pod_sets(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
        specs, sets = job.child("spec").child(field), []
        for role in specs.raw:
            if role.lower() not in order:
                specs.note(role, f"is not one of the roles {', '.join(roles)}")
                continue
            spec, path = specs.child(role), ("spec", field, role, "template")
            size = spec.integer("replicas", 1, least=0)
            rank = "training.kubeflow.org/replica-index"
            sets.append(WorkloadPodSet(role.lower(), _template(spec), size, path, index_label=rank))
        return sorted(sets, key=lambda each: order.index(each.name))

    return pod_sets


def of_ray_cluster(*path: str) -> PodSets:
    def pod_sets(job: Fields, _: Runtimes) -> list[WorkloadPodSet]:
        cluster = descend(job, path)
        head = WorkloadPodSet(
            "head", _template(cluster.child("headGroupSpec")), 1, (*path, "headGroupSpec", "template")
        )
        if cluster.flag("enableInTreeAutoscaling"):
            if not is_elastic(job):
                cluster.note("enableInTreeAutoscaling", f"needs the annotation {kueue_keys.ELASTIC_ANNOTATION}: true")
            stated = cluster.child("autoscalerOptions").child("resources").raw
            head = _with_container(head, {"name": "autoscaler", "resources": stated or _AUTOSCALER_RESOURCES})
        sets = [head]
        for index, group in enumerate(cluster.children("workerGroupSpecs")):
            least, most = group.integer("minReplicas", least=0), group.integer("maxReplicas", 2**31 - 1, least=0)
            replicas = 0 if group.flag("suspend") else min(max(group.integer("replicas", least=0), least), most)
            place: Path = (*path, "workerGroupSpecs", index, "template")
            name = pod_set_name(group.required_text("groupName"))
            size = replicas * max(1, group.integer("numOfHosts", 1))
            sets.append(WorkloadPodSet(name, _template(group), min(size, 2**31 - 1), place))
        return sets

    return pod_sets


def of_ray_job(job: Fields, runtimes: Runtimes) -> list[WorkloadPodSet]:
    spec = job.child("spec")
    if not spec.flag("shutdownAfterJobFinishes"):
        spec.note("shutdownAfterJobFinishes", "must be true, or the cluster would outlive its quota")
    head, *workers = of_ray_cluster("spec", "rayClusterSpec")(job, runtimes)
    submitter = {"name": "ray-job-submitter", "resources": _SUBMITTER_RESOURCES}
    mode = spec.text("submissionMode", "K8sJobMode")
    if mode == "SidecarMode":
        head = _with_container(head, submitter)
    elif mode == "K8sJobMode" and spec.has("submitterPodTemplate"):
        workers.append(
            WorkloadPodSet("submitter", spec.child("submitterPodTemplate").raw, 1, ("spec", "submitterPodTemplate"))
        )
    elif mode == "K8sJobMode":
        first = next(iter(Fields(head.template).child("spec").children("containers")), Fields({}))
        stated = submitter | {"image": first.text("image"), "resources": _SUBMITTER_RESOURCES | _SUBMITTER_LIMITS}
        template, implied = ({"spec": {"restartPolicy": "Never", "containers": [each]}} for each in (submitter, stated))
        workers.append(WorkloadPodSet("submitter", template, 1, ("spec", "submitterPodTemplate"), implied=implied))
    return [head, *workers]
