"""Small builders of manifests, and the few verbs that tests, load tests and the demo apply to them."""

import asyncio
from collections.abc import Iterable, Mapping
from urllib.parse import quote

from controlplane.kube.labels import RUN_FOR
from watchers.api.protocol import MERGE_PATCH, Api, ApiError, Kind, Object

GPU = "nvidia.com/gpu"
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
RACK = "sandbox.rouse.scheduler/rack"
HANGS = "sandbox.rouse.scheduler/hangs"
DOWN = "sandbox.rouse.scheduler/down"
GANG_NAME = "pod-group.scheduling.sigs.k8s.io/name"
GANG_MINIMUM = "pod-group.scheduling.sigs.k8s.io/min-available"

NODES_PER_RACK = 4
ZONES = ("zone-a", "zone-b")
_PAUSES_FOR_A_NEW_CLASS = (0.02, 0.1, 0.5, 2.0)  # seconds


def namespace(name: str) -> Object:
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def node(
    name: str,
    *,
    cpu: str = "64",
    memory: str = "512Gi",
    gpus: int = 0,
    resources: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    spec: Object | None = None,
) -> Object:
    room = {"pods": "110", **_amounts(cpu, memory, gpus, resources)}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, "kubernetes.io/os": "linux", **(labels or {})}},
        "spec": spec or {},
        "status": {"capacity": room, "allocatable": dict(room), "conditions": [ready]},
    }


def fleet(gpu_nodes: int, cpu_nodes: int = 0) -> list[Object]:
    """Return nodes gpu-0, gpu-1... with 8 GPUs each, and cpu-0, cpu-1..., in racks that alternate between zones."""
    nodes = []
    for pool, count, gpus in (("gpu", gpu_nodes, 8), ("cpu", cpu_nodes, 0)):
        for index in range(count):
            rack = index // NODES_PER_RACK
            place = {ZONE: ZONES[rack % len(ZONES)], RACK: f"{pool}-rack-{rack}"}
            nodes.append(node(f"{pool}-{index}", gpus=gpus, labels=place))
    return nodes


def pod(
    name: str,
    *,
    namespace: str = "default",
    cpu: str = "1",
    memory: str = "1Gi",
    gpus: int = 0,
    resources: Mapping[str, str] | None = None,
    run_for: str | None = None,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    spec: Object | None = None,
) -> Object:
    """`spec` adds or replaces fields of the pod's spec, such as nodeSelector, nodeName or schedulerName."""
    requests = _amounts(cpu, memory, gpus, resources)
    limits = {resource: amount for resource, amount in requests.items() if resource not in ("cpu", "memory")}
    container = {"name": "main", "image": "busybox", "resources": {"requests": requests, "limits": limits}}
    notes = {**({RUN_FOR: run_for} if run_for else {}), **(annotations or {})}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": dict(labels or {}), "annotations": notes},
        "spec": {"schedulerName": "rouse", "restartPolicy": "Never", "containers": [container], **(spec or {})},
    }


def gang(template: Object, size: int, minimum: int | None = None) -> list[Object]:
    """`gang(pod("train", gpus=8), 4)` gives the pods train-0 to train-3 of the gang train."""
    metadata = template["metadata"]
    name = metadata["name"]
    labels = {**metadata.get("labels", {}), GANG_NAME: name, GANG_MINIMUM: str(size if minimum is None else minimum)}
    return [
        {**template, "metadata": {**metadata, "name": f"{name}-{index}", "labels": dict(labels)}}
        for index in range(size)
    ]


def _amounts(cpu: str, memory: str, gpus: int, others: Mapping[str, str] | None) -> dict[str, str]:
    return {"cpu": cpu, "memory": memory, **({GPU: str(gpus)} if gpus else {}), **(others or {})}


async def create(api: Api, manifest: Object) -> Object:
    """Create the object. The API server admits pods by a cache of PriorityClasses, which may lag by a moment."""
    for pause in _PAUSES_FOR_A_NEW_CLASS:
        try:
            return await api.call("POST", _collection(manifest), manifest)
        except ApiError as error:
            if "no PriorityClass with name" not in str(error):
                raise
        await asyncio.sleep(pause)
    return await api.call("POST", _collection(manifest), manifest)


async def create_all(api: Api, manifests: Iterable[Object], concurrency: int = 32) -> list[Object]:
    """Create the objects, and return them in the order given.

    The first failure is raised, and no further request is started."""
    created: dict[int, Object] = {}
    remaining = enumerate(manifests)

    async def work() -> None:
        for index, manifest in remaining:
            created[index] = await create(api, manifest)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(concurrency):
                workers.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [created[index] for index in range(len(created))]


async def read(api: Api, manifest: Object) -> Object:
    return await api.call("GET", path(manifest))


async def patch(api: Api, manifest: Object, changes: Object, subresource: str = "") -> Object:
    target = f"{path(manifest)}/{subresource}" if subresource else path(manifest)
    return await api.call("PATCH", target, changes, content_type=MERGE_PATCH)


async def delete(api: Api, manifest: Object, grace_seconds: int | None = 0) -> Object:
    """Delete an object, at once by default.

    With None, a pod gets its own grace period and a kubelet has to finish the deletion."""
    options = {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
    return await api.call("DELETE", path(manifest), options)


def path(manifest: Object) -> str:
    """Return where the object lives. A namespaced manifest must name its namespace."""
    return f"{_collection(manifest)}/{quote(manifest['metadata']['name'], safe=':')}"


def _collection(manifest: Object) -> str:
    kind = manifest["kind"].lower()
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    return Kind(manifest["apiVersion"], plural).path(quote(manifest["metadata"].get("namespace", ""), safe=""))
