"""A cold start: 10,000 pods of 40 shapes wait for 5,000 empty GPU nodes."""

import argparse
import itertools
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import GPU, create_all, pod
from loadtests import meters
from loadtests.report import Figures, Report
from loadtests.subjects import POOLS, Start, add_race_options, compare, pooled_nodes
from loadtests.watching import Binding, bindings, until
from watchers.api.protocol import Object

configure = add_race_options


async def run(options: argparse.Namespace) -> Report:
    nodes, pods = pooled_nodes(round(5000 * options.scale)), shaped_pods(round(10_000 * options.scale))
    report = Report("burst", {"nodes": len(nodes), "pods": len(pods)})
    return await compare(report, partial(_race, nodes, pods), options.subject)


def shaped_pods(count: int) -> list[Object]:
    shapes = itertools.cycle(itertools.product(range(1, 6), (1, 2), range(POOLS)))
    return [
        pod(f"pod-{index}", cpu=str(cpus), memory="8Gi", gpus=gpus, spec={"nodeSelector": {"pool": f"pool-{pool}"}})
        for index, (cpus, gpus, pool) in enumerate(itertools.islice(shapes, count))
    ]


async def _race(nodes: list[Object], pods: list[Object], sandbox: Sandbox, start: Start) -> tuple[Figures, list[str]]:
    await create_all(sandbox.api, [*nodes, *pods])
    async with bindings(sandbox.api) as bound:
        writes, began = await meters.writes(sandbox), time.monotonic()
        subject = start()
        await until(lambda: len(bound) == len(pods) or subject.ended_unasked, "all pods to be bound", 900)
    figures = {
        "cpu_ms_per_pod": 1000 * meters.cpu_seconds(subject) / len(pods),
        "pods_per_s": len(pods) / (max(binding.seen_at for binding in bound.values()) - began),
        "rss_mb": meters.rss_megabytes(subject),
        "writes_per_pod": (await meters.writes(sandbox) - writes) / len(pods),
    }
    # Events trail the binds, so the cost at the last bind is not the whole cost.
    await meters.settle(subject)
    figures["cpu_ms_per_pod_until_idle"] = 1000 * meters.cpu_seconds(subject) / len(pods)
    figures["writes_per_pod_until_idle"] = (await meters.writes(sandbox) - writes) / len(pods)
    return figures, _misplaced(nodes, pods, bound)


def _misplaced(nodes: Sequence[Object], pods: Sequence[Object], bound: Mapping[str, Binding]) -> list[str]:
    pools = {node["metadata"]["name"]: node["metadata"]["labels"]["pool"] for node in nodes}
    gpus, found = Counter[str](), []
    for manifest in pods:
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        gpus[bound[name].node] += int(spec["containers"][0]["resources"]["requests"][GPU])
        if pools[bound[name].node] != spec["nodeSelector"]["pool"]:
            found.append(f"{name} is outside its pool, on {bound[name].node}")
    return found + [f"{node} has {used} of 8 GPUs in use" for node, used in gpus.items() if used > 8]
