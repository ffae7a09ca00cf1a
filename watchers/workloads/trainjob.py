"""A TrainJob has no pod templates: they are its runtime's, with its own overrides and patches."""

import copy

from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, Raw
from watchers.readers.metadata import read_owner
from watchers.readers.requests import template_requests
from watchers.workloads.patches import Patches, patched
from watchers.workloads.podsets import Runtimes, WorkloadPodSet, descend, of_jobset

API_VERSION = "trainer.kubeflow.org/v1alpha1"
RUNTIME_KINDS = (Kind(API_VERSION, "trainingruntimes"), Kind(API_VERSION, "clustertrainingruntimes"))

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE, _LAUNCHER = "node", "launcher"
_CHILD = "JobSet"  # No namespace has this name.


def of_train_job(job: Fields, runtimes: Runtimes) -> list[WorkloadPodSet]:
    spec = job.child("spec")
    reference, trainer = spec.child("runtimeRef"), spec.child("trainer")
    kind = reference.text("kind", "ClusterTrainingRuntime")
    namespace = job.child("metadata").text("namespace") if kind == "TrainingRuntime" else ""
    if (found := runtimes.get((namespace, reference.required_text("name")))) is None:
        reference.reject("name", f"names no {kind} that exists")
        return []
    runtime = job.derived(found, kind).child("spec")
    policy, jobset = runtime.child("mlPolicy"), runtime.child("template")
    nodes = trainer.integer("numNodes", policy.integer("numNodes", 1, least=0), least=0)
    launcher_is_node = policy.child("mpi").flag("runLauncherAsNode")
    made = runtimes.get((_CHILD, job.child("metadata").text("uid")))
    actual = {each.name: each for each in of_jobset(Fields(made), {})} if made else {}
    sets = []
    for entry, pod_set in zip(jobset.child("spec").children("replicatedJobs"), of_jobset(jobset, {}), strict=True):
        template, size = copy.deepcopy(dict(pod_set.template)), pod_set.size
        trains = descend(entry, ("template", "metadata", "labels")).text(_STEP_LABEL) == "trainer"
        if policy.has("mpi"):
            trains = pod_set.name == _NODE or (pod_set.name == _LAUNCHER and launcher_is_node)
            if pod_set.name == _NODE:
                size = max(nodes - 1, 1) if launcher_is_node else nodes
        elif trains:
            size = nodes * pod_set.replicas
        if trains and trainer.has("resourcesPerNode"):
            _merge_resources(template, trainer.child("resourcesPerNode"))
        for patch in spec.children("runtimePatches"):
            if patch.text("manager") != kueue_keys.PATCH_MANAGER and pod_set.name in (parts := _templates(patch)):
                template = patched(template, parts[pod_set.name])
        if pod_set.name in actual:
            size = actual[pod_set.name].size
            _follow(template, actual[pod_set.name].template)
        sets.append(pod_set._replace(template=template, size=size, path=()))
    return sets


def child_key(jobset: Raw) -> tuple[str, str] | None:
    """Return the key among the runtimes of a JobSet that a TrainJob has made.

    From 2.3 on, Trainer keeps the runtime as it was when the TrainJob was created, and the JobSet shows that."""
    owner = read_owner(Fields(jobset).child("metadata"))
    return (_CHILD, owner.uid) if owner and owner.kind == "TrainJob" else None


def _write_patches(job: Object, templates: dict[str, Object]) -> None:
    patches = job["spec"].get("runtimePatches") or []
    own = next((patch for patch in patches if patch.get("manager") == kueue_keys.PATCH_MANAGER), None)
    if own is None:
        if not templates:
            return
        own = {"manager": kueue_keys.PATCH_MANAGER}
        job["spec"]["runtimePatches"] = [*patches, own]
    entries = [{"name": name, "template": {"spec": {"template": part}}} for name, part in templates.items()]
    own["trainingRuntimeSpec"] = {"template": {"spec": {"replicatedJobs": entries} if entries else {}}}


def _read_patches(job: Fields) -> dict[str, Fields]:
    patches = job.child("spec").children("runtimePatches")
    return next((_templates(each) for each in patches if each.text("manager") == kueue_keys.PATCH_MANAGER), {})


def _templates(patch: Fields) -> dict[str, Fields]:
    entries = descend(patch, ("trainingRuntimeSpec", "template", "spec")).children("replicatedJobs")
    return {each.text("name"): descend(each, ("template", "spec", "template")) for each in entries}


def _containers(template: Raw) -> dict[str, Object]:
    listed = Fields(template).child("spec").children("containers")
    return {each.text("name"): each.raw for each in listed if isinstance(each.raw, dict)}


def _merge_resources(template: Object, stated: Fields) -> None:
    """Override the runtime's resources key by key, as Trainer does."""
    if container := _containers(template).get(_NODE):
        own = Fields(container).child("resources")
        merged = {key: {**own.child(key).raw, **stated.child(key).raw} for key in ("requests", "limits")}
        container["resources"] = {**own.raw, **stated.raw} | {key: each for key, each in merged.items() if each}


def _follow(template: Object, actual: Raw) -> None:
    """Give each container the resources that it has in the JobSet, where they differ."""
    made = _containers(actual)
    for name, container in _containers(template).items():
        if name in made and template_requests(Fields(made[name])) != template_requests(Fields(container)):
            container["resources"] = made[name].get("resources", {})


PATCHES = Patches(_write_patches, _read_patches, "spec.runtimePatches, which came with Trainer 2.2")
