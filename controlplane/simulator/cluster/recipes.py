"""The pods, child Jobs and PodGroups that each kind's controller makes of a job."""

from typing import NamedTuple

from cache.model.gang import GroupApi
from cache.model.resources import PODS as POD_COUNT
from controlplane.controllers.webhook import leader_worker_sets
from controlplane.controllers.workloads.draft import owner_reference
from controlplane.simulator.apiserver.store import merged
from watchers.api.protocol import Object
from watchers.readers.dialects.upstream import INDEX
from watchers.readers.fields import Fields
from watchers.readers.pod import read_template
from watchers.workloads.admission import spell_amount
from watchers.workloads.kinds import DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET, JobKind
from watchers.workloads.operator_labels import labelled_template
from watchers.workloads.patches import patched
from watchers.workloads.podsets import MAIN, Runtimes, WorkloadPodSet

TEMPLATE_HASH = "pod-template-hash"
_HASH = "0"
_WITH_CHILD_JOBS = ("JobSet", "TrainJob")
_JOB_INDEX, _JOB_NAME = "jobset.sigs.k8s.io/job-index", "batch.kubernetes.io/job-name"
_VOLCANO = "volcano.sh/"


class Recipe(NamedTuple):
    """`kind` is None for a Volcano Job, which is no row of the table since it is queued through its PodGroup."""

    job: Object
    kind: JobKind | None
    sets: list[WorkloadPodSet]
    problem: str

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])

    @property
    def group_name(self) -> str:
        return f"{self.name}-{self.job['metadata']['uid']}"

    def completions(self, pod_set: WorkloadPodSet) -> int:
        """Return how many of the set's pods must run to their end, `size` at a time."""
        is_job = self.kind is not None and self.kind.name == "Job"
        return Fields(self.job).child("spec").integer("completions", pod_set.size) if is_job else pod_set.size

    def awaited_by(self, pod_set: WorkloadPodSet) -> tuple[str, ...]:
        """Return the tasks of a Volcano Job that must run before this one gets its pods."""
        tasks = () if self.kind else Fields(self.job).child("spec").children("tasks")
        return tasks[self.sets.index(pod_set)].child("dependsOn").texts("name") if tasks else ()

    def child_job(self, pod_set: WorkloadPodSet, index: int) -> Object | None:
        """Return a child Job. It only stands between the job and its pods, and makes them a gang."""
        if not (self.kind and self.kind.name in _WITH_CHILD_JOBS):
            return None
        size = pod_set.size // pod_set.replicas
        metadata = self._metadata(f"{self.name}-{pod_set.name}-{index // size}", self.job)
        spec = {"completionMode": "Indexed", "parallelism": size, "completions": size}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def pod(self, pod_set: WorkloadPodSet, index: int, child: Object | None) -> Object:
        template = Fields(labelled_template(self.kind.name, self.name, pod_set) if self.kind else pod_set.template)
        stem = self.name if pod_set.name == MAIN else f"{self.name}-{pod_set.name}"
        labels: dict[str, str] = {}
        if child:
            stem, (number, index) = child["metadata"]["name"], divmod(index, pod_set.size // pod_set.replicas)
            labels = {_JOB_INDEX: str(number), _JOB_NAME: stem, "job-name": stem}
        if pod_set.index_label:
            labels[pod_set.index_label] = str(index)
        marks = {"labels": labels, "annotations": {INDEX: str(index)} if pod_set.index_label == INDEX else {}}
        stated = {part: template.child("metadata").child(part).raw for part in marks}
        metadata = merged(stated, marks) | self._metadata(f"{stem}-{index}", child or self.job)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.child("spec").raw}
        return merged(pod, self._particulars(pod, pod_set, index))

    def volume_claims(self, pod_name: str) -> dict[str, Object]:
        """Return the claims of a StatefulSet's pod, by the name of the volume."""
        templates = Fields(self.job).child("spec").children("volumeClaimTemplates") if self.kind is STATEFUL_SET else ()
        return {
            (name := each.child("metadata").text("name")): {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"namespace": self.job["metadata"]["namespace"], "name": f"{name}-{pod_name}"},
                "spec": each.child("spec").raw,
            }
            for each in templates
        }

    def pod_group(self) -> Object:
        """Return the PodGroup of a Volcano Job."""
        spec = Fields(self.job).child("spec")
        tasks = dict(zip((each.name for each in self.sets), spec.children("tasks"), strict=True))
        first = [each for each in self.sets if not self.awaited_by(each)]
        least = {each.name: tasks[each.name].integer("minAvailable", each.size) * (each in first) for each in self.sets}
        minimum = min(spec.integer("minAvailable") or sum(least.values()), sum(each.size for each in first))
        group = {key: spec.raw[key] for key in ("queue", "priorityClassName", "networkTopology") if spec.has(key)}
        group |= {"minMember": minimum, "minTaskMember": least, "minResources": self._least_resources(least, minimum)}
        if subgroups := [_subgroup(name, task) for name, task in tasks.items() if task.has("partitionPolicy")]:
            group["subGroupPolicy"] = subgroups
        metadata = self._metadata(self.group_name, self.job) | {"labels": self.job["metadata"].get("labels", {})}
        return {"apiVersion": GroupApi.VOLCANO.value, "kind": "PodGroup", "metadata": metadata, "spec": group}

    def _least_resources(self, least: dict[str, int], minimum: int) -> dict[str, str]:
        """Add up the requests of each task's own minimum, and then of further pods in the order of the tasks."""
        total: dict[str, int] = {}
        for pod_set, most in (
            *((s, least[s.name]) for s in self.sets),
            *((s, s.size - least[s.name]) for s in self.sets),
        ):
            pods = max(min(most, minimum), 0)
            minimum -= pods
            for name, amount in read_template(Fields(pod_set.template), "", "", ()).shape.requests:
                total[name] = total.get(name, 0) + amount * pods
        return {name: spell_amount(amount, name) for name, amount in total.items() if name != POD_COUNT}

    def _metadata(self, name: str, owner: Object) -> Object:
        references = [owner_reference(owner, controls=True)]
        return {"namespace": self.job["metadata"]["namespace"], "name": name, "ownerReferences": references}

    def _particulars(self, pod: Object, pod_set: WorkloadPodSet, index: int) -> Object:
        if self.kind is DEPLOYMENT:
            owner = pod["metadata"]["ownerReferences"][0] | {"kind": "ReplicaSet", "name": f"{self.name}-{_HASH}"}
            return {"metadata": {"ownerReferences": [owner], "labels": {TEMPLATE_HASH: _HASH}}}
        if self.kind is LEADER_WORKER_SET:
            size = sum(each.size for each in self.sets) // pod_set.replicas
            group, worker = divmod(index, size - 1) if pod_set.name == "worker" else (index, -1)
            name = f"{self.name}-{group}" + (f"-{worker + 1}" if worker >= 0 else "")
            marks = {
                "labels": {leader_worker_sets.NAME_LABEL: self.name},
                "annotations": {leader_worker_sets.SIZE_ANNOTATION: str(size)},
            }
            return {"metadata": marks | {"name": name}}
        if self.kind is STATEFUL_SET:
            name = pod["metadata"]["name"]
            labels = {"apps.kubernetes.io/pod-index": str(index), "statefulset.kubernetes.io/pod-name": name}
            claims = {volume: claim["metadata"]["name"] for volume, claim in self.volume_claims(name).items()}
            volumes = [{"name": key, "persistentVolumeClaim": {"claimName": each}} for key, each in claims.items()]
            return {"metadata": {"labels": labels}, "spec": {"volumes": [*pod["spec"].get("volumes", ()), *volumes]}}
        return {} if self.kind else self._of_volcano(pod, pod_set, index)

    def _of_volcano(self, pod: Object, pod_set: WorkloadPodSet, index: int) -> Object:
        spec = Fields(self.job).child("spec")
        marks = {"job-name": self.name, "task-spec": pod_set.name, "task-index": str(index)}
        task = spec.children("tasks")[self.sets.index(pod_set)]
        if size := task.child("partitionPolicy").integer("partitionSize", least=0):
            marks["partition-id"] = str(index // size)
        labels = {_VOLCANO + key: value for key, value in marks.items()}
        notes = labels | {"scheduling.k8s.io/group-name": self.group_name}
        if (preemptable := _VOLCANO + "preemptable") in (own := self.job["metadata"].get("annotations", {})):
            notes[preemptable] = own[preemptable]
        if policy := task.text("topologyPolicy"):
            notes[_VOLCANO + "numa-topology-policy"] = policy
        handed = {
            "schedulerName": spec.text("schedulerName", "volcano"),
            "priorityClassName": spec.text("priorityClassName"),
        }
        handed = {key: value for key, value in handed.items() if value and not pod["spec"].get(key)}
        return {"metadata": {"labels": labels, "annotations": notes}, "spec": handed}


def recipe_of(job: Object, kind: JobKind | None, runtimes: Runtimes) -> Recipe:
    root = Fields(job)
    sets = kind.pod_sets(root, runtimes) if kind else _tasks(root)
    if kind and kind.patches and (patches := kind.patches.read(root)):
        sets = [each._replace(template=patched(each.template, patches.get(each.name, Fields({})))) for each in sets]
    if len({each.name for each in sets}) < len(sets):
        root.note("spec", "has two sets of pods with one name")
    for each in sets:
        if not Fields(each.template).child("spec").children("containers"):
            root.note("spec", "has a pod template without containers")
    # What only keeps a Ray kind from being queued does not keep its operator from running it.
    usable = bool(sets) and all(Fields(each.template).child("spec").children("containers") for each in sets)
    harmless = usable and kind is not None and kind.group == "ray.io"
    return Recipe(job, kind, sets, "" if harmless else root.problem)


def _tasks(job: Fields) -> list[WorkloadPodSet]:
    tasks = job.child("spec").children("tasks")
    if not tasks:
        job.child("spec").note("tasks", "is missing")
    if job.child("spec").integer("minAvailable", least=0) > sum(task.integer("replicas") for task in tasks):
        job.child("spec").reject("minAvailable", "is more than all its tasks' replicas")
    for holder in (job.child("spec"), *tasks):
        policies = holder.children("policies")
        events = [event for each in policies for event in (each.text("event"), *each.texts("events")) if event]
        if len(set(events)) < len(events):
            holder.note("policies", "name one event twice")
    return [
        WorkloadPodSet(
            task.text("name", f"default{number}"), task.child("template").raw, task.integer("replicas", least=0)
        )
        for number, task in enumerate(tasks)
    ]


def _subgroup(name: str, task: Fields) -> Object:
    policy = task.child("partitionPolicy")
    return {
        "name": name,
        "subGroupSize": policy.integer("partitionSize"),
        "minSubGroups": policy.integer("minPartitions"),
        "labelSelector": {"matchLabels": {_VOLCANO + "task-spec": name}},
        "matchLabelKeys": [_VOLCANO + "partition-id"],
    } | ({"networkTopology": policy.raw["networkTopology"]} if policy.has("networkTopology") else {})
