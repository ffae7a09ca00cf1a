"""What an API server, and a node's kubelet, fill in as an object is stored. It changes the object that it is given."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from cache.model.cluster import PriorityClass
from cache.model.resources import CPU, MEMORY
from watchers.api import kinds
from watchers.api.protocol import Kind, Object
from watchers.queues.queue_kinds import CHECK
from watchers.readers.fields import Fields, quote
from watchers.workloads.defaults import Defaults
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.template_defaulting import completed_template

SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
_PODS_A_NODE = "110"


class NotStoredError(Exception):
    """The object is well formed, but this cluster would refuse it."""


class ClusterDefaults(NamedTuple):
    pod_classes: Mapping[str, PriorityClass]
    workload_classes: Mapping[str, int]
    defaults: Defaults
    default_storage_class: Callable[[], str]


def fill_in(kind: Kind, obj: Object, cluster: ClusterDefaults, *, stored: bool) -> None:
    """Fill in the API server's defaults.

    An object that was `stored` has been admitted by a real server, and is not checked against today's rules."""
    if kind == kinds.PODS:
        _pod(obj, cluster, admitted=stored and "priority" in obj["spec"])
    elif kind == kinds.NODES:
        _node(obj, stored=stored)
    elif kind == kinds.NAMESPACES:
        _part(obj, "metadata", "labels")["kubernetes.io/metadata.name"] = obj["metadata"]["name"]
    elif kind == kinds.VOLUMES:
        _part(obj, "status").setdefault("phase", "Available")
    elif stored:
        return
    elif kind == kinds.JOBS:
        _job(obj)
    elif kind == WORKLOADS:
        _workload(obj, cluster)
    elif kind == kinds.VOLUME_CLAIMS and (name := cluster.default_storage_class()):
        _part(obj, "spec").setdefault("storageClassName", name)
    elif kind == CHECK.api:
        obj.setdefault("status", {"conditions": [{"type": "Active", "status": "True"}]})


def _part(holder: Object, *path: str) -> Object:
    for step in path:
        holder = holder.setdefault(step, {})
    return holder


def _node(node: Object, *, stored: bool) -> None:
    status = _part(node, "status")
    allocatable = status.setdefault("allocatable", dict(status.get("capacity", {})))
    status.setdefault("capacity", dict(allocatable))
    if not stored:
        allocatable.setdefault("pods", status["capacity"].get("pods", _PODS_A_NODE))
        _part(node, "metadata", "labels").setdefault("kubernetes.io/hostname", node["metadata"]["name"])


def _job(job: Object) -> None:
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    if "template" in _part(job, "spec") and not job["spec"].get("manualSelector"):
        labels = _part(job, "spec", "template", "metadata", "labels")
        for prefix in ("", "batch.kubernetes.io/"):
            labels |= {f"{prefix}job-name": name, f"{prefix}controller-uid": uid}


def _workload(workload: Object, cluster: ClusterDefaults) -> None:
    spec = Fields(workload).child("spec")
    name = spec.child("priorityClassRef").text("name") or spec.text("priorityClassName")
    if name and not spec.has("priority"):
        value = cluster.workload_classes.get(name)
        workload["spec"]["priority"] = _priority_class(name, cluster).value if value is None else value


def _priority_class(name: str, cluster: ClusterDefaults) -> PriorityClass:
    if not name:
        defaults = (each for each in cluster.pod_classes.values() if each.default)
        return min(defaults, key=lambda each: each.value, default=PriorityClass("", 0))
    if name not in cluster.pod_classes:
        raise NotStoredError(f"there is no PriorityClass {quote(name)}")
    return cluster.pod_classes[name]


def _pod(pod: Object, cluster: ClusterDefaults, *, admitted: bool) -> None:
    spec = pod["spec"]
    _part(pod, "status").setdefault("phase", "Pending")
    _requests(spec, {} if admitted else cluster.defaults.requests(pod["metadata"]["namespace"]))
    if admitted:
        return
    for container in spec["containers"] if spec.get("hostNetwork") is True else ():
        for port in container.get("ports", ()):
            port.setdefault("hostPort", port.get("containerPort", 0))
    name = spec.get("priorityClassName", "")
    if "priority" not in spec or name in cluster.pod_classes:
        found = _priority_class(name, cluster)
        spec["priority"] = found.value
        spec.setdefault("preemptionPolicy", "PreemptLowerPriority" if found.preempts else "Never")
    if (runtime := spec.get("runtimeClassName")) and "overhead" not in spec:
        if runtime not in cluster.defaults.overheads:
            raise NotStoredError(f"there is no RuntimeClass {quote(runtime)}")
        spec["overhead"] = _spelt(cluster.defaults.overheads[runtime])
    pod["spec"] = dict(completed_template(Fields({"template": pod}), cluster.defaults).raw["spec"])


def _requests(spec: Object, of_namespace: Mapping[str, int]) -> None:
    asked: set[str] = set()
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = _part(container, "resources")
        if requests := _spelt(of_namespace) | resources.get("limits", {}) | resources.get("requests", {}):
            resources["requests"] = requests
            asked |= requests.keys()
    if resources := spec.get("resources", {}):
        limits = {name: each for name, each in resources.get("limits", {}).items() if name not in asked}
        shared = {name: each for name, each in limits.items() if name in (CPU, MEMORY) or name.startswith("hugepages-")}
        resources["requests"] = shared | resources.get("requests", {})


def _spelt(nanos: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{amount}n" for name, amount in nanos.items()}
