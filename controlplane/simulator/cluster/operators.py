"""Stands in for the controller of every kind of job: makes its pods, replaces them, removes them, and reports."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from cache.model.gang import GroupApi
from cache.state.group_quota import UNQUEUED
from controlplane.runtime.pulse import wall
from controlplane.simulator.apiserver.store import Name, name_of
from controlplane.simulator.cluster.kubelets import FINISHED, MemoryKubelets, true_run_time
from controlplane.simulator.cluster.progress import Count, status_of
from controlplane.simulator.cluster.recipes import TEMPLATE_HASH, Recipe, recipe_of
from controlplane.simulator.cluster.server import MemoryServer
from watchers.api.kinds import JOBS, PODS, VOLUME_CLAIMS
from watchers.api.protocol import Kind, Object
from watchers.manifests.defaulting import NotStoredError
from watchers.manifests.kinds import VOLCANO_JOBS
from watchers.readers import kueue_keys
from watchers.readers.fields import Fields
from watchers.readers.gangs import group_kind
from watchers.readers.metadata import read_owner
from watchers.readers.terms import read_terms
from watchers.workloads.kinds import DEPLOYMENT, KINDS, POD, JobKind
from watchers.workloads.members import asks_kube_queue, is_switched_off
from watchers.workloads.podsets import WorkloadPodSet, descend, whole_number
from watchers.workloads.progress import has_condition

_GROUPS = group_kind(GroupApi.VOLCANO)
_is_ready = has_condition("Ready")
_LEADERS = ("launcher", "chief", "master", "submitter", "driver")
"""In Kubeflow's, Ray's and Spark's kinds, the end of such a pod is that of the job."""
_VOLCANO_ENDS = ("Completed", "Aborted", "Terminated", "Failed")

Slot = tuple[str, int]
"""A pod set, and an index in it."""


@dataclass(slots=True, eq=False)
class Run:
    api: Kind
    kind: JobKind | None
    noun: str
    name: Name
    uid: str
    pods: dict[Slot, Name] = field(default_factory=dict)
    """Those that exist and have not finished."""
    found: list[Name] = field(default_factory=list)
    """Pods from the files that have no slot yet."""
    done: dict[str, set[int]] = field(default_factory=dict)
    ends: bool = False
    """Whether the end of this run has been timed."""
    finished: bool = False
    problem: str = ""


class Operators:
    def __init__(self, server: MemoryServer, kubelets: MemoryKubelets, *, most_pods: int) -> None:
        self._server, self._store, self._kubelets, self._most_pods = server, server.store, kubelets, most_pods
        self.runs: dict[str, Run] = {}
        """By the uid of a job, and of each job that it has made."""
        self._deployments: dict[Name, Run] = {}
        self._slots: dict[Name, Slot] = {}
        self.kinds = {each.api: each for each in KINDS if each is not POD} | {VOLCANO_JOBS: None}
        for api, kind in self.kinds.items():
            self._store.listen(api, partial(self._job_changed, api, kind))
        self._store.listen(PODS, self._pod_changed)
        self._store.listen(_GROUPS, lambda old, new: self._look_at(self.run_of(new or old or {})))

    def run_of(self, obj: Object) -> Run | None:
        """Return the job that made it, through any others."""
        metadata = Fields(obj).child("metadata")
        if not (owner := read_owner(metadata)):
            return None
        if owner.kind == "ReplicaSet" and owner.uid not in self.runs:
            stem = owner.name.removesuffix(f"-{metadata.child('labels').text(TEMPLATE_HASH)}")
            return self._deployments.get((metadata.text("namespace"), stem))
        return self.runs.get(owner.uid)

    def _job_changed(self, api: Kind, kind: JobKind | None, old: Object | None, new: Object | None) -> None:
        if new is None:
            return
        if (uid := new["metadata"]["uid"]) not in self.runs:
            self.runs[uid] = run = self.run_of(new) or Run(api, kind, new["kind"], name_of(new), uid)
            if run.uid == uid:
                run.finished = _has_ended(kind, Fields(new))
                if api == JOBS:
                    run.done["main"] = set(
                        range(min(Fields(new).child("status").integer("succeeded"), self._most_pods))
                    )
            if kind is DEPLOYMENT:
                self._deployments[run.name] = run
        if old is None or old.get("spec") != new.get("spec") or _marks(old) != _marks(new):
            self._look_at(self.runs[uid])

    def _pod_changed(self, old: Object | None, new: Object | None) -> None:
        if not (run := self.run_of(pod := new or old or {})):
            return
        name, ended = name_of(pod), new is None or pod["status"].get("phase") in FINISHED
        if old is None and name not in self._slots and (not ended or (run.api != JOBS and _succeeded(pod))):
            run.found.append(name)
        elif ended and (slot := self._slots.pop(name, None)):
            del run.pods[slot]
            if new and _succeeded(new):
                run.done.setdefault(slot[0], set()).add(slot[1])
        self._look_at(run)

    def _look_at(self, run: Run | None) -> None:
        if run and not run.finished:
            self._server.soon(run, partial(self._tend, run))

    def _tend(self, run: Run, *, time_is_up: bool = False) -> None:
        if run.finished or not (job := self._store.get(run.api, run.name)):
            return
        recipe = recipe_of(job, run.kind, self._server.facts)
        self._adopt(run, recipe)
        if time_is_up or (any(run.done.values()) and not recipe.problem and self._is_complete(run, recipe)):
            self._finish(run)
        elif is_suspended(run.kind, Fields(job)) or "deletionTimestamp" in job["metadata"]:
            for name in list(run.pods.values()):
                self._server.delete(PODS, name)
            run.done = run.done if run.api == JOBS else {}
        else:
            run.problem = recipe.problem or self._make_pods(run, recipe)
        self._time_end(run, recipe)
        counts = {each.name: self._count(run, each) for each in recipe.sets}
        if run.kind and (status := status_of(recipe.sets, counts, finished=run.finished)) != job.get("status"):
            self._store.put(run.api, job | {"status": status})
        if run.finished:
            self._store.remove(_GROUPS, (run.name[0], recipe.group_name))
            if run.kind and run.kind.serves:  # Such a kind cannot finish, so its user deletes it.
                self._store.remove(run.api, run.name)

    def _finish(self, run: Run) -> None:
        run.finished = True
        for name in list(run.pods.values()):
            if self._runs(name) and not (run.kind and run.kind.serves):
                self._kubelets.finish(name)
            else:
                self._store.remove(PODS, name)

    def _adopt(self, run: Run, recipe: Recipe) -> None:
        found, run.found = run.found, []
        free = {each.name: self._free(run, each) for each in recipe.sets}
        for name in found if free else ():
            if pod := self._store.get(PODS, name):
                labels = pod["metadata"].get("labels", {})
                marks = (
                    {labels[kueue_keys.POD_SET_LABEL]}
                    if kueue_keys.POD_SET_LABEL in labels
                    else set(map(str.lower, labels.values()))
                )
                role = next((each for each in free if each in marks), recipe.sets[-1].name)
                slot = role, next(free[role])
                if _succeeded(pod):
                    run.done.setdefault(role, set()).add(slot[1])
                else:
                    run.pods[slot], self._slots[name] = name, slot

    def _free(self, run: Run, pod_set: WorkloadPodSet) -> Iterator[int]:
        done = run.done.setdefault(pod_set.name, set())
        first = max(len(done) - pod_set.size, 0) if run.api == JOBS else 0  # Spares a long Job a look at every index.
        return (index for index in count(first) if index not in done and (pod_set.name, index) not in run.pods)

    def _is_complete(self, run: Run, recipe: Recipe) -> bool:
        over = [each.name for each in recipe.sets if len(run.done.get(each.name, ())) >= recipe.completions(each)]
        led = run.kind is not None and run.kind.group in ("kubeflow.org", "ray.io", "sparkoperator.k8s.io")
        return len(over) == len(recipe.sets) or (led and any(run.done.get(name) for name in over if name in _LEADERS))

    def _make_pods(self, run: Run, recipe: Recipe) -> str:
        """Return why it cannot."""
        if len(self._store.objects[PODS]) + sum(each.size for each in recipe.sets) - len(run.pods) > self._most_pods:
            return f"with its pods there would be more than {self._most_pods:,}, which is the limit here"
        if run.kind is None and not self._is_enqueued(recipe):
            return ""
        try:
            for pod_set in (each for each in recipe.sets if self._is_due(run, recipe, each)):
                free, present = self._free(run, pod_set), sum(role == pod_set.name for role, _ in run.pods)
                if present > pod_set.size:
                    self._scale_down(run, pod_set)
                for _ in range(min(pod_set.size, recipe.completions(pod_set) - len(run.done[pod_set.name])) - present):
                    self._make_pod(run, recipe, pod_set, next(free))
        except NotStoredError as error:
            return f"its pods cannot be created: {error}"
        return ""

    def _is_due(self, run: Run, recipe: Recipe, pod_set: WorkloadPodSet) -> bool:
        awaited = (each for each in recipe.sets if each.name in recipe.awaited_by(pod_set))
        return all(sum(self._count(run, each)[1:]) >= each.size for each in awaited)

    def _scale_down(self, run: Run, pod_set: WorkloadPodSet) -> None:
        """Delete the pods that are too many: first those that do not run, and then the last."""
        pods, slots = self._store.objects[PODS], sorted(slot for slot in run.pods if slot[0] == pod_set.name)
        names = [name for name in map(run.pods.__getitem__, slots) if "deletionTimestamp" not in pods[name]["metadata"]]
        for name in sorted(names, key=lambda name: not self._runs(name))[pod_set.size :]:
            self._server.delete(PODS, name)

    def _is_enqueued(self, recipe: Recipe) -> bool:
        name = recipe.job["metadata"]["namespace"], recipe.group_name
        group = self._store.get(_GROUPS, name) or self._server.create(_GROUPS, recipe.pod_group())
        return group.get("status", {}).get("phase") not in UNQUEUED

    def _make_pod(self, run: Run, recipe: Recipe, pod_set: WorkloadPodSet, index: int) -> None:
        if child := recipe.child_job(pod_set, index):
            child = self._store.get(JOBS, name_of(child)) or self._server.create(JOBS, child, stored=True)
        pod = recipe.pod(pod_set, index, child)
        for claim in recipe.volume_claims(pod["metadata"]["name"]).values():
            if not self._store.get(VOLUME_CLAIMS, name_of(claim)):
                self._server.create(VOLUME_CLAIMS, claim)
        while self._store.get(PODS, name_of(pod)):
            pod["metadata"]["name"] += "x"
        self._slots[name := name_of(pod)] = slot = pod_set.name, index
        try:
            self._server.create(PODS, pod)
        except NotStoredError:
            del self._slots[name]
            raise
        run.pods[slot] = name

    def _runs(self, name: Name) -> bool:
        pod = self._store.objects[PODS][name]
        return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]

    def _count(self, run: Run, pod_set: WorkloadPodSet) -> Count:
        names = [name for (role, _), name in run.pods.items() if role == pod_set.name]
        active = sum("deletionTimestamp" not in self._store.objects[PODS][name]["metadata"] for name in names)
        ready = sum(self._runs(name) and _is_ready(Fields(self._store.objects[PODS][name])) for name in names)
        return Count(active, ready, len(run.done.get(pod_set.name, ())))

    def _time_end(self, run: Run, recipe: Recipe) -> None:
        """Set the time at which the job ends. A job that loses all its pods starts over."""
        running = [name for name in run.pods.values() if self._runs(name)]
        between_waves = run.ends and any(run.done.values()) and not is_suspended(run.kind, Fields(recipe.job))
        if run.finished or not (running or between_waves):
            run.ends = False
            self._server.cancel(run)
        elif not run.ends and (seconds := run_time_of(run.kind, Fields(recipe.job), recipe.sets)):
            pods, run.ends = self._server.state.pods, True
            began = min(pods[self._store.objects[PODS][name]["metadata"]["uid"]].started or wall() for name in running)
            if int(began) + seconds >= int(wall()):
                self._server.at(run, int(began) + seconds, partial(self._tend, run, time_is_up=True))
            else:
                self._kubelets.overrun += 1


def is_suspended(kind: JobKind | None, job: Fields) -> bool:
    if kind is None or not kind.suspend:
        return False
    return is_switched_off(kind, job) or (kind.group == "kubeflow.org" and asks_kube_queue(job))


def run_time_of(kind: JobKind | None, job: Fields, sets: list[WorkloadPodSet]) -> int | None:
    """Return when the job as a whole ends. What it merely expects counts only if its pods have no true run time."""
    labels, annotations = (job.child("metadata").child(part) for part in ("labels", "annotations"))
    deadline = descend(job, kind.deadline[:-1]).integer(kind.deadline[-1]) if kind and kind.deadline else 0
    stated = (
        None if any(true_run_time(Fields(each.template)) for each in sets) else read_terms(labels, annotations).run_time
    )
    limits = deadline, whole_number(labels, kueue_keys.MAX_EXECUTION_LABEL, 1), stated
    return min((each for each in limits if each and each > 0), default=None)


def _has_ended(kind: JobKind | None, job: Fields) -> bool:
    return bool(kind.finished(job)) if kind else descend(job, ("status", "state")).text("phase") in _VOLCANO_ENDS


def _succeeded(pod: Object) -> bool:
    return bool(pod["status"].get("phase") == "Succeeded")


def _marks(job: Object) -> object:
    return job["metadata"].get("annotations")
