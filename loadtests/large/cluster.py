"""A full cluster with a long backlog, and what its users and kubelets do to it.

Each team has a namespace and a queue. Most are Volcano queues, which hold the running pods, and whose waiting jobs are
lone pods and gangs that lack GPUs or, in every other queue, quota. The rest are ClusterQueues with suspended Jobs,
which are admitted by quota alone and make no pods.
"""

import itertools
from collections import deque
from random import Random
from typing import NamedTuple

from controlplane.kube.writers.timestamps import timestamp
from controlplane.sandbox import manifests
from controlplane.simulator.apiserver.rest import ApiServer
from controlplane.simulator.apiserver.store import name_of
from loadtests import queues
from loadtests.subjects import pooled_nodes
from watchers.api.kinds import JOBS, NAMESPACES, NODES, PODS
from watchers.api.protocol import Kind, Object

_QUEUE_KINDS = {
    "Queue": Kind(queues.VOLCANO, "queues"),
    **{name: Kind(queues.KUEUE, f"{name.lower()}s") for name in ("ResourceFlavor", "ClusterQueue", "LocalQueue")},
}
_WORKLOADS = Kind(queues.KUEUE, "workloads")
CUSTOM_KINDS = {*_QUEUE_KINDS.values(), _WORKLOADS, Kind(queues.VOLCANO, "podgroups")}
PODS_PER_NODE, _GPUS_PER_NODE = 30, 8
_SIBLINGS, _GANG_EVERY, _GANG_SIZE, _CPUS_FOR_JOBS = 25, 10, 4, 4

# What a real API server and kubelet add to a pod. Rouse must decode it, and should keep none of it.
_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for key in ("not-ready", "unreachable")
]
_VOLUMES = [{"name": "kube-api-access", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]
_FIELDS: Object = {f"f:part{part}": {f"f:field{field}": {} for field in range(12)} for part in range(5)}
_MANAGED_FIELDS = [{"manager": each, "operation": "Update", "fieldsV1": _FIELDS} for each in ("controller", "kubelet")]
_RUNNING = {
    "phase": "Running",
    "conditions": [{"type": each, "status": "True"} for each in ("PodScheduled", "Initialized", "Ready")],
    "containerStatuses": [{"name": "main", "ready": True, "containerID": "0" * 64, "state": {"running": {}}}],
}


class Size(NamedTuple):
    nodes: int
    waiting_jobs: int
    queues: int
    suspended_share: float
    shapes_per_queue: int


class Cluster:
    def __init__(self, api: ApiServer, size: Size) -> None:
        self._api, self._store, self._size, self._rng = api, api.store, size, Random(0)
        self._teams = [f"team-{index}" for index in range(size.queues)]
        self._pod_teams = max(1, round(size.queues * (1 - size.suspended_share)))
        self._numbers = itertools.count()
        self._gpu_pods = deque[Object]()
        self._started_jobs = deque[Object]()
        self._workloads: dict[str, Object] = {}
        """By the uid of the Job."""
        self._specs: dict[tuple[str, int, int], Object] = {}

    def fill(self) -> None:
        for name in ("kube-system", "default", *self._teams):
            self._api.create(NAMESPACES, manifests.namespace(name))
        owners, gpus = itertools.cycle(self._teams[: self._pod_teams]), dict.fromkeys(self._teams, 0)
        for node in pooled_nodes(self._size.nodes):
            name = self._api.create(NODES, node)["metadata"]["name"]
            for has_gpu, count in ((1, _GPUS_PER_NODE), (0, PODS_PER_NODE - _GPUS_PER_NODE)):
                for team in itertools.islice(owners, count):
                    pod = self._pod(f"running-{self._store.version}", team, "2", has_gpu, 0)
                    running = {
                        "spec": pod["spec"] | {"nodeName": name},
                        "status": _RUNNING | {"startTime": timestamp()},
                    }
                    self._note_start(self._api.create(PODS, pod | running))
                    gpus[team] += has_gpu
        self._rng.shuffle(self._gpu_pods)
        for queue in self._queues(gpus):
            self._api.create(_QUEUE_KINDS[queue["kind"]], queue)
        for _ in range(self._size.waiting_jobs):
            self._submit()

    def on_write(self, kind: Kind, obj: Object) -> None:
        if kind == PODS and obj["spec"].get("nodeName") and obj["status"]["phase"] == "Pending":
            self._note_start(self._store.put(PODS, obj | {"status": _RUNNING | {"startTime": timestamp()}}))
        elif kind == JOBS and not obj["spec"]["suspend"]:
            self._started_jobs.append(obj)
        elif kind == _WORKLOADS:
            self._workloads[obj["metadata"]["ownerReferences"][0]["uid"]] = obj

    def turn_over(self) -> None:
        """One job ends, another is submitted, and a node reports."""
        if self._started_jobs and self._rng.random() < self._size.suspended_share:
            job = self._started_jobs.popleft()
            self._store.remove(JOBS, name_of(job))
            if workload := self._workloads.pop(job["metadata"]["uid"], None):
                self._store.remove(_WORKLOADS, name_of(workload))
        elif self._gpu_pods:
            self._store.patch(PODS, name := name_of(self._gpu_pods.popleft()), {"status": {"phase": "Succeeded"}})
            self._store.remove(PODS, name)
        self._submit()
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
        self._edit(NODES, f"node-{self._rng.randrange(self._size.nodes)}", {"status": {"conditions": [ready]}})

    def edit_queues(self) -> None:
        """Lifts the ceiling of one queue of each dialect."""
        self._edit(_QUEUE_KINDS["Queue"], self._teams[0], {"spec": {"capability": None}})
        if self._pod_teams < len(self._teams):
            larger, _ = queues.kueue_queues(team := self._teams[-1], team, _job_quotas(2 * _CPUS_FOR_JOBS))
            self._edit(_QUEUE_KINDS["ClusterQueue"], team, {"spec": larger["spec"]})

    def _edit(self, kind: Kind, name: str, patch: Object) -> None:
        self._store.patch(kind, ("", name), patch)

    def _note_start(self, pod: Object) -> None:
        if manifests.GPU in pod["spec"]["containers"][0]["resources"]["requests"]:
            self._gpu_pods.append(pod)

    def _queues(self, gpus: dict[str, int]) -> list[Object]:
        made = [queues.FLAVOR]
        for first in range(0, self._pod_teams, _SIBLINGS):
            parent, teams = f"department-{first}", self._teams[first : min(first + _SIBLINGS, self._pod_teams)]
            made.append(queues.volcano_queue(parent, deserved=sum(gpus[team] for team in teams)))
            for index, team in enumerate(teams):
                most = gpus[team] * (1 + index % 2)
                made.append(queues.volcano_queue(team, parent=parent, deserved=gpus[team], most=most))
        for index, team in enumerate(self._teams[self._pod_teams :]):
            cohort = f"cohort-{index // _SIBLINGS}"
            made += queues.kueue_queues(team, team, _job_quotas(_CPUS_FOR_JOBS), cohortName=cohort)
        return made

    def _submit(self) -> None:
        number = next(self._numbers)
        turn, index = divmod(number, len(self._teams))
        name, team, shape = f"job-{number}", self._teams[index], turn % self._size.shapes_per_queue
        if index >= self._pod_teams:
            spec = self._pod(name, team, "1", 0, shape)["spec"] | {"schedulerName": "default-scheduler"}
            job = queues.queued_job(name, team, team, {"spec": spec}, parallelism=1, completions=1)
            self._api.create(JOBS, job | {"status": {}})
            return
        pod = self._pod(name, team, "1", 1, shape)
        for member in manifests.gang(pod, _GANG_SIZE) if turn % _GANG_EVERY == _GANG_EVERY - 1 else [pod]:
            self._api.create(PODS, member)

    def _pod(self, name: str, team: str, cpu: str, gpus: int, shape: int) -> Object:
        if (key := (cpu, gpus, shape)) not in self._specs:
            more = {"tolerations": _TOLERATIONS, "volumes": _VOLUMES, "priority": 0}
            self._specs[key] = manifests.pod("", cpu=cpu, memory=f"{1024 + shape}Mi", gpus=gpus, spec=more)["spec"]
        metadata = {
            "name": name,
            "namespace": team,
            "labels": {"app": team, "run": name},
            "annotations": {queues.VOLCANO_QUEUE_NAME: team},
            "managedFields": _MANAGED_FIELDS,
        }
        pending = {"phase": "Pending"}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self._specs[key], "status": pending}


def _job_quotas(cpus: int) -> dict[str, object]:
    return {"cpu": cpus, "memory": "1Ti"}
