"""1,000 full nodes and 10,000 waiting pods; in each round one node is freed and one small pod arrives."""

import argparse
import asyncio
import statistics
import time
from functools import partial

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import create, create_all, delete, pod
from loadtests import meters
from loadtests.report import Figures, Report
from loadtests.subjects import Start, add_race_options, compare, pooled_nodes
from loadtests.watching import bindings, until

_ROUNDS, _ROUND_SECONDS = 40, 0.5
_OWN_WRITES = 2  # a round's deletion and creation

configure = add_race_options


async def run(options: argparse.Namespace) -> Report:
    nodes, waiting = round(1000 * options.scale), round(10_000 * options.scale)
    rounds = min(_ROUNDS, nodes)
    report = Report("backlog", {"nodes": nodes, "waiting_pods": waiting, "rounds": rounds})
    return await compare(report, partial(_race, nodes, waiting, rounds), options.subject)


async def _race(nodes: int, waiting: int, rounds: int, sandbox: Sandbox, start: Start) -> tuple[Figures, list[str]]:
    api = sandbox.api
    running = [pod(f"running-{index}", cpu="8", gpus=8, spec={"nodeName": f"node-{index}"}) for index in range(nodes)]
    await create_all(api, [*pooled_nodes(nodes), *running])
    await create_all(api, (pod(f"waiting-{index}", cpu=str(1 + index % 20), gpus=8) for index in range(waiting)))
    began = time.monotonic()
    subject = start()
    idle = await meters.settle(subject)
    settling = time.monotonic() - began

    freed, arrived = {}, {}
    async with bindings(api) as bound:
        writes, cpu = await meters.writes(sandbox), meters.cpu_seconds(subject)
        for index in range(rounds):
            freed[f"node-{index}"] = time.monotonic()
            await delete(api, running[index])
            await asyncio.sleep(_ROUND_SECONDS / 2)
            arrived[f"new-{index}"] = time.monotonic()
            await create(api, pod(f"new-{index}", cpu="100m"))
            await asyncio.sleep(_ROUND_SECONDS / 2)
        await until(lambda: len(bound) >= nodes + 2 * rounds or subject.ended_unasked, "every round's two binds", 900)
        idle &= await meters.settle(subject)

    refills = [binding for name, binding in bound.items() if name.startswith("waiting-")]
    refill_ms = [1000 * (binding.seen_at - freed[binding.node]) for binding in refills if binding.node in freed]
    new_pod_ms = [1000 * (bound[name].seen_at - at) for name, at in arrived.items() if name in bound]
    figures = {
        "settle_s": settling,
        "went_idle": int(idle),
        "refill_p50_ms": statistics.median(refill_ms),
        "refill_max_ms": max(refill_ms),
        "new_pod_p50_ms": statistics.median(new_pod_ms),
        "new_pod_max_ms": max(new_pod_ms),
        "cpu_ms_per_round": 1000 * (meters.cpu_seconds(subject) - cpu) / rounds,
        "writes_per_round": (await meters.writes(sandbox) - writes) / rounds - _OWN_WRITES,
        "rss_mb": meters.rss_megabytes(subject),
    }
    exact = sorted(binding.node for binding in refills) == sorted(freed)
    return figures, [] if exact else ["the freed nodes did not take exactly one waiting pod each"]
