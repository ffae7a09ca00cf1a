"""A cold start: 10,000 pods of 40 shapes wait for 5,000 empty GPU nodes."""

import argparse
import itertools
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import GPU, create_all, pod
from controlplane.sandbox.process import Process
from controlplane.sandbox.replica import RouseProcess
from loadtests import meters
from loadtests.objects import priority_class
from loadtests.receiver import Receiver
from loadtests.report import Figures, Report
from loadtests.serving import serving
from loadtests.subjects import (
    POOLS,
    Start,
    add_race_options,
    compare,
    long_environment,
    measure,
    measure_bare,
    pooled_nodes,
)
from loadtests.watching import Binding, bindings, until
from watchers.api.protocol import Object


def configure(parser: argparse.ArgumentParser) -> None:
    add_race_options(parser)
    parser.add_argument("--work", choices=WORK, default="plain", help="what the pods are like (default: plain)")
    parser.add_argument("--traces", action="store_true", help="also measure Rouse while it exports every trace")
    parser.add_argument("--bare", action="store_true", help="also measure a loop that only lists and binds")


async def run(options: argparse.Namespace) -> Report:
    cluster, pods = WORK[options.work](options.scale)
    report = Report("burst", {"nodes": sum(each["kind"] == "Node" for each in cluster), "pods": len(pods)})
    await compare(report, partial(_race, cluster, pods), options.subject)
    if options.traces:
        await measure(report, "rouse-traced", partial(_traced_race, cluster, pods))
    if options.bare:
        await measure_bare(report, partial(_race, cluster, pods))
    return report


def shaped_pods(count: int) -> list[Object]:
    shapes = itertools.cycle(itertools.product(range(1, 6), (1, 2), range(POOLS)))
    return [
        pod(f"pod-{index}", cpu=str(cpus), memory="8Gi", gpus=gpus, spec={"nodeSelector": {"pool": f"pool-{pool}"}})
        for index, (cpus, gpus, pool) in enumerate(itertools.islice(shapes, count))
    ]


def _plain(scale: float) -> tuple[list[Object], list[Object]]:
    return pooled_nodes(round(5000 * scale)), shaped_pods(round(10_000 * scale))


def _heavy(scale: float) -> tuple[list[Object], list[Object]]:
    """Pods of about 10 kB, of which no two ask for the same."""
    nodes, pods = _plain(scale / 2)
    for index, each in enumerate(pods):
        container = each["spec"]["containers"][0]
        container["env"] = long_environment(index)
        container["resources"]["requests"]["memory"] = f"{8192 + index}Mi"
    return nodes, pods


def _spread(scale: float) -> tuple[list[Object], list[Object]]:
    """Groups of 50 pods, each of which must spread over the racks."""
    nodes, pods = _plain(scale / 2)
    for index, each in enumerate(pods):
        labels = each["metadata"]["labels"] = {"group": f"{index % POOLS}-{index // (50 * POOLS)}"}
        rule = {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
        each["spec"]["topologySpreadConstraints"] = [rule | {"labelSelector": {"matchLabels": labels}}]
    return nodes, pods


def _preempting(scale: float) -> tuple[list[Object], list[Object]]:
    """Urgent pods that each evict two of the pods which fill the nodes. Those end at once."""
    nodes = pooled_nodes(round(1000 * scale))
    places = ({"nodeName": each["metadata"]["name"], "terminationGracePeriodSeconds": 0} for each in nodes * 4)
    running = [pod(f"running-{index}", gpus=2, spec=place) for index, place in enumerate(places)]
    specs = (
        {"priorityClassName": "urgent", "nodeSelector": {"pool": f"pool-{n % POOLS}"}} for n in range(len(nodes) // 2)
    )
    urgent = [pod(f"pod-{index}", cpu=str(1 + index % 10), gpus=4, spec=spec) for index, spec in enumerate(specs)]
    return [priority_class("urgent", 1000), *nodes, *running], urgent


WORK = {"plain": _plain, "heavy": _heavy, "spread": _spread, "preempt": _preempting}
"""Each gives the cluster, and the pods that wait."""


async def _race(cluster: list[Object], pods: list[Object], sandbox: Sandbox, start: Start) -> tuple[Figures, list[str]]:
    await create_all(sandbox.api, [*cluster, *pods])
    names = {each["metadata"]["name"] for each in pods}
    async with bindings(sandbox.api) as bound:
        writes, beside = await meters.writes(sandbox), meters.cpu_seconds_beside(sandbox)
        began = time.monotonic()
        subject = start()
        await until(lambda: names <= bound.keys() or subject.ended_unasked, "all pods to be bound", 900)
    figures = {
        "cpu_ms_per_pod": 1000 * meters.cpu_seconds(subject) / len(pods),
        **meters.cpu_beside_since(sandbox, beside, len(pods), "pod"),
        "pods_per_s": len(pods) / (max(bound[name].seen_at for name in names) - began),
        "rss_mb": meters.rss_megabytes(subject),
        "writes_per_pod": (await meters.writes(sandbox) - writes) / len(pods),
    }
    # Events trail the binds, so the cost at the last bind is not the whole cost.
    await meters.settle(subject)
    figures["cpu_ms_per_pod_until_idle"] = 1000 * meters.cpu_seconds(subject) / len(pods)
    figures["writes_per_pod_until_idle"] = (await meters.writes(sandbox) - writes) / len(pods)
    return figures, _misplaced([each for each in cluster if each["kind"] == "Node"], pods, bound)


async def _traced_race(cluster: list[Object], pods: list[Object], sandbox: Sandbox) -> tuple[Figures, list[str]]:
    receiver, started = Receiver(), list[Process]()
    async with serving(receiver.handle) as url:

        def start() -> Process:
            env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces"}
            started.append(RouseProcess(sandbox, env=env).process)
            return started[0]

        figures, violations = await _race(cluster, pods, sandbox, start)
        await started[0].stop()  # It sends what is left.
    figures |= {"spans_per_pod": receiver.spans / len(pods), "trace_bytes_per_pod": receiver.bytes / len(pods)}
    return figures, violations if receiver.spans else [*violations, "no span arrived"]


def _misplaced(nodes: Sequence[Object], pods: Sequence[Object], bound: Mapping[str, Binding]) -> list[str]:
    pools = {node["metadata"]["name"]: node["metadata"]["labels"]["pool"] for node in nodes}
    gpus, found = Counter[str](), []
    for manifest in pods:
        name, spec = manifest["metadata"]["name"], manifest["spec"]
        gpus[bound[name].node] += int(spec["containers"][0]["resources"]["requests"][GPU])
        if pools[bound[name].node] != spec["nodeSelector"]["pool"]:
            found.append(f"{name} is outside its pool, on {bound[name].node}")
    return found + [f"{node} has {used} of 8 GPUs in use" for node, used in gpus.items() if used > 8]
