"""A TrainJob has no pod templates: they are its runtime's, with its own overrides and patches."""

import copy

from watchers.api.protocol import Kind, Object
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields, Raw
from watchers.workloads.podsets import Runtimes, WorkloadPodSet, descend, of_jobset

API_VERSION = "trainer.kubeflow.org/v1alpha1"
RUNTIME_KINDS = (Kind(API_VERSION, "trainingruntimes"), Kind(API_VERSION, "clustertrainingruntimes"))

_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE, _LAUNCHER = "node", "launcher"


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
            _set_resources(template, trainer.child("resourcesPerNode").raw)
        for patch in _patches(spec, pod_set.name):
            _apply(template, patch)
        sets.append(pod_set._replace(template=template, size=size, path=()))
    return sets


def with_patches(job: Object, templates: dict[str, Object]) -> None:
    """Makes these parts of pod templates, by pod set, the content of admission's own entry in `runtimePatches`."""
    patches = job["spec"].get("runtimePatches") or []
    own = next((patch for patch in patches if patch.get("manager") == kueue_keys.PATCH_MANAGER), None)
    if own is None:
        if not templates:
            return
        own = {"manager": kueue_keys.PATCH_MANAGER}
        job["spec"]["runtimePatches"] = [*patches, own]
    entries = [{"name": name, "template": {"spec": {"template": part}}} for name, part in templates.items()]
    own["trainingRuntimeSpec"] = {"template": {"spec": {"replicatedJobs": entries} if entries else {}}}


def _set_resources(template: Object, resources: Raw) -> None:
    for container in Fields(template).child("spec").children("containers"):
        if container.text("name") == _NODE and isinstance(container.raw, dict):
            container.raw["resources"] = resources


def _patches(spec: Fields, name: str) -> list[Fields]:
    return [
        descend(entry, ("template", "spec", "template"))
        for patch in spec.children("runtimePatches")
        if patch.text("manager") != kueue_keys.PATCH_MANAGER
        for entry in descend(patch, ("trainingRuntimeSpec", "template", "spec")).children("replicatedJobs")
        if entry.text("name") == name
    ]


def _apply(template: Object, patch: Fields) -> None:
    """Apply the parts of a patch that bear on placement."""
    for part, key in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        if more := patch.child(part).child(key).raw:
            holder = template[part] = dict(Fields(template).child(part).raw)
            holder[key] = {**Fields(holder).child(key).raw, **more}
    spec, given = dict(Fields(template).child("spec").raw), patch.child("spec")
    spec |= {key: given.raw[key] for key in ("affinity", "tolerations") if given.has(key)}
    if given.has("volumes"):
        volumes = (*Fields(spec).children("volumes"), *given.children("volumes"))
        spec["volumes"] = list({volume.text("name"): volume.raw for volume in volumes}.values())
    template["spec"] = spec
