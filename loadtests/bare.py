"""The API server's ceiling for `burst`: it lists once, gives each pod a node of its pool with GPUs left, and binds."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import uvloop

from watchers.api.client import connect
from watchers.api.kinds import NODES, PODS
from watchers.api.protocol import Api, Kind, Object

_GPU, _AT_ONCE = "nvidia.com/gpu", 96


async def _listed(api: Api, kind: Kind) -> AsyncIterator[Object]:
    query = {"limit": "500"}
    while True:
        page = await api.call("GET", kind.path(), query=query)
        for item in page["items"]:
            yield item
        if not (token := page["metadata"].get("continue")):
            return
        query |= {"continue": token}


async def _placements(api: Api) -> list[tuple[str, Object]]:
    pools: dict[str, list[tuple[str, int]]] = {}
    async for node in _listed(api, NODES):
        entry = node["metadata"]["name"], int(node["status"]["allocatable"][_GPU])
        pools.setdefault(node["metadata"]["labels"]["pool"], []).append(entry)
    found = []
    async for pod in _listed(api, PODS):
        spec, name = pod["spec"], pod["metadata"]["name"]
        pool, gpus = pools[spec["nodeSelector"]["pool"]], int(spec["containers"][0]["resources"]["requests"][_GPU])
        while pool[-1][1] < gpus:
            pool.pop()
        pool[-1] = pool[-1][0], pool[-1][1] - gpus
        binding = {"metadata": {"name": name}, "target": {"name": pool[-1][0]}}
        found.append((PODS.path(pod["metadata"]["namespace"], name) + "/binding", binding))
    return found


async def _main(kubeconfig: Path) -> None:
    async def work(api: Api, left: Iterator[tuple[str, Object]]) -> None:
        for path, binding in left:
            await api.call("POST", path, binding)

    async with connect(kubeconfig) as api:
        left = iter(await _placements(api))
        await asyncio.gather(*(work(api, left) for _ in range(_AT_ONCE)))
        await asyncio.Event().wait()  # It is measured while it lives.


if __name__ == "__main__":
    uvloop.run(_main(Path(sys.argv[1])))
