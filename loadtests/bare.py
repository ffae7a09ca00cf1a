"""The API server's ceilings: loops that list once, and then make only the writes that a race needs."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

import uvloop

from watchers.api.client import connect
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Api, Kind, Object

_GPU, _AT_ONCE = "nvidia.com/gpu", 96
_JOBS, _WORKLOADS = Kind("batch/v1", "jobs"), Kind("kueue.x-k8s.io/v1beta2", "workloads")

Task = Callable[[], Awaitable[object]]


async def _listed(api: Api, kind: Kind) -> AsyncIterator[Object]:
    query = {"limit": "500"}
    while True:
        page = await api.call("GET", kind.path(), query=query)
        for item in page["items"]:
            yield item
        if not (token := page["metadata"].get("continue")):
            return
        query |= {"continue": token}


async def _burst(api: Api) -> list[Task]:
    """Each pod gets a node of its pool with GPUs left."""
    pools: dict[str, list[tuple[str, int]]] = {}
    async for node in _listed(api, NODES):
        entry = node["metadata"]["name"], int(node["status"]["allocatable"][_GPU])
        pools.setdefault(node["metadata"]["labels"]["pool"], []).append(entry)
    binds: list[Task] = []
    async for pod in _listed(api, PODS):
        spec, name = pod["spec"], pod["metadata"]["name"]
        pool, gpus = pools[spec["nodeSelector"]["pool"]], int(spec["containers"][0]["resources"]["requests"][_GPU])
        while pool[-1][1] < gpus:
            pool.pop()
        pool[-1] = pool[-1][0], pool[-1][1] - gpus
        binding = {"metadata": {"name": name}, "target": {"name": pool[-1][0]}}
        binds.append(partial(api.call, "POST", PODS.path(pod["metadata"]["namespace"], name) + "/binding", binding))
    return binds


async def _admit(api: Api) -> list[Task]:
    """Half of the Jobs are started, with no look at any quota."""
    jobs = [job async for job in _listed(api, _JOBS)]
    return [partial(_start, api, job) for job in jobs[: len(jobs) // 2]]


async def _start(api: Api, job: Object) -> None:
    """The least that Kueue's API asks for. A status cannot be written with the object."""
    namespace, name, uid = (job["metadata"][key] for key in ("namespace", "name", "uid"))
    owner = {"apiVersion": _JOBS.api_version, "kind": "Job", "name": name, "uid": uid, "controller": True}
    pod_set = {"name": "main", "count": 1, "template": job["spec"]["template"]}
    workload: Object = {"apiVersion": _WORKLOADS.api_version, "kind": "Workload"}
    workload["metadata"] = {"name": name, "ownerReferences": [owner]}
    workload["spec"] = {"queueName": "any", "podSets": [pod_set]}
    workload = await api.call("POST", _WORKLOADS.path(namespace), workload)

    since = workload["metadata"]["creationTimestamp"]
    assigned = {"name": "main", "count": 1, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": "1"}}
    workload["status"] = {
        "admission": {"clusterQueue": "any", "podSetAssignments": [assigned]},
        "conditions": [
            {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": since}
            for each in ("QuotaReserved", "Admitted")
        ],
    }
    del workload["metadata"]["managedFields"], job["metadata"]["managedFields"]
    await api.call("PUT", _WORKLOADS.path(namespace, name) + "/status", workload)

    job["spec"]["suspend"] = False
    await api.call("PUT", _JOBS.path(namespace, name), job)


async def _main(race: str, kubeconfig: Path) -> None:
    async def work() -> None:
        for task in left:
            await task()

    async with connect(kubeconfig) as api:
        left = iter(await {"burst": _burst, "admit": _admit}[race](api))
        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        await asyncio.Event().wait()  # It is measured while it lives.


if __name__ == "__main__":
    uvloop.run(_main(sys.argv[1], Path(sys.argv[2])))
