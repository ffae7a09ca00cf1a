"""Throughput, CPU, ledger conflicts and takeover time for 1, 2 and 3 replicas."""

import argparse
import asyncio
import itertools
import signal
import statistics
import time
from collections.abc import Mapping, Sequence

from controlplane.kube.crds.install import install_all
from controlplane.runtime.settings import Settings
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import RACK, create, create_all, gang, namespace, node, patch, pod
from controlplane.sandbox.replica import RouseProcess
from loadtests import meters
from loadtests.objects import GROUP_NAME, pod_group, wired_nodes
from loadtests.options import between
from loadtests.queues import volcano_queue
from loadtests.report import Figures, Report, say
from loadtests.watching import Binding, bindings, until
from watchers.api.protocol import Object

_NAMESPACES, _GANG_SIZE = 60, 8
_WIRED_NODES, _SLOW_GANGS = 20_000, 600
_PODS_PER_NODE = 100  # Few nodes, so that uncordoning them all is close to one moment.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pods", type=between(16, 50_000), default=2400, help="half in gangs and half alone")
    parser.add_argument("--planning", action="store_true", help="only measure the CPU for gangs that are slow to plan")
    parser.add_argument("--takeovers", type=between(1, 20), default=3, help="trials for each signal")
    parser.add_argument("--replicas", type=between(1, 8), nargs="+", default=[1, 2, 3], help="the counts to measure")


async def run(options: argparse.Namespace) -> Report:
    if options.planning:
        return await _compare_planning(options.replicas)
    pods = _workload(options.pods)
    settings = {"pods": len(pods), "namespaces": _NAMESPACES, "takeovers": options.takeovers}
    report = Report("replicas", settings | {"lease_duration_s": Settings().lease_duration})
    for count in options.replicas:
        say(f"Measuring {count} replica(s)")
        async with Sandbox(controllers=False, kubelets=False) as sandbox, bindings(sandbox.api) as bound:
            crew = _Crew(sandbox, count, sandbox.redis_url)
            figures = await _throughput(sandbox, crew, pods, bound)
            if count == 1:
                await crew.replicas[0].stop()
                crew = _Crew(sandbox, 2, redis_url="")
            report.figures[f"{count} replica{'s' * (count > 1)}"] = figures | await _takeovers(
                sandbox, crew, options.takeovers, bound
            )
    return report


class _Crew:
    """Without Redis, one replica is active and the others stand by."""

    def __init__(self, sandbox: Sandbox, size: int, redis_url: str) -> None:
        self._sandbox, self._size, self._redis_url = sandbox, size, redis_url
        self.replicas: list[RouseProcess] = []

    async def fill(self) -> None:
        """Replaces those that have ended, and returns once all agree on who is active."""
        self.replicas = [replica for replica in self.replicas if replica.process.exit_code is None]
        while len(self.replicas) < self._size:
            self.replicas.append(RouseProcess(self._sandbox, redis_url=self._redis_url))
        for replica in self.replicas:
            await replica.wait_ready()
        await until(self._agreed, "the replicas to find each other", 60, every=0.2)

    async def read(self, metric: str) -> list[float]:
        return [await replica.metric(f"rouse_{metric}") for replica in self.replicas]

    async def _agreed(self) -> bool:
        return set(await self.read("replicas")) == {self._size if self._redis_url else 1}


def _workload(count: int) -> list[Object]:
    pods: list[Object] = []
    for index in range(count // (2 * _GANG_SIZE)):
        pods += gang(pod(f"gang-{index}", namespace=f"team-{index % _NAMESPACES}", cpu="500m"), _GANG_SIZE)
        for lone in range(index * _GANG_SIZE, (index + 1) * _GANG_SIZE):
            pods.append(pod(f"lone-{lone}", namespace=f"team-{lone % _NAMESPACES}", cpu=f"{100 * (1 + lone % 5)}m"))
    return pods


async def _throughput(sandbox: Sandbox, crew: _Crew, pods: Sequence[Object], bound: Mapping[str, Binding]) -> Figures:
    nodes = [node(f"node-{index}", spec={"unschedulable": True}) for index in range(len(pods) // _PODS_PER_NODE + 2)]
    await create_all(sandbox.api, [*nodes, *(namespace(f"team-{index}") for index in range(_NAMESPACES))])
    await create_all(sandbox.api, pods)
    await crew.fill()
    processes = [replica.process for replica in crew.replicas]
    await meters.settle(*processes)

    async def attempts() -> tuple[float, float]:
        return sum(await crew.read("ledger_appends_total")), sum(await crew.read("ledger_conflicts_total"))

    before, cpu, began = await attempts(), meters.cpu_seconds(*processes), time.monotonic()
    await asyncio.gather(*(patch(sandbox.api, cordoned, {"spec": {"unschedulable": False}}) for cordoned in nodes))
    await until(lambda: len(bound) == len(pods), "all pods to be bound", 600)
    cpu = meters.cpu_seconds(*processes) - cpu
    appends, conflicts = (after - earlier for after, earlier in zip(await attempts(), before, strict=True))
    await meters.settle(*processes)
    return {
        "pods_per_s": len(pods) / (max(binding.seen_at for binding in bound.values()) - began),
        "cpu_ms_per_pod": 1000 * cpu / len(pods),
        "ledger_appends": appends,
        "conflict_rate": conflicts / (appends + conflicts),
        "busiest_replica_share": max(await crew.read("binds_total")) / len(pods),
    }


async def _compare_planning(counts: Sequence[int]) -> Report:
    report = Report("replicas", {"nodes": _WIRED_NODES, "gangs": _SLOW_GANGS})
    for count in counts:
        say(f"Measuring {count} replica(s)")
        async with Sandbox(controllers=False, kubelets=False) as sandbox, bindings(sandbox.api) as bound:
            report.figures[f"{count} replica{'s' * (count > 1)}"] = await _planning(sandbox, count, bound)
    return report


def _slow_gang(index: int) -> list[Object]:
    """Return a launcher and a worker that need one rack, and prefer racks without any of 40 other teams."""
    name, team = f"gang-{index}", f"team-{index % _NAMESPACES}"
    others = ({"matchLabels": {"team": f"team-{(index + step) % _NAMESPACES}"}} for step in range(1, 41))
    terms = ({"labelSelector": each, "namespaceSelector": {}, "topologyKey": RACK} for each in others)
    rule = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": t} for t in terms]}
    parts: Object = {"namespace": team, "labels": {"team": team}, "annotations": {GROUP_NAME: name}}
    members = (
        pod(f"{name}-{gpus}", gpus=gpus, spec={"affinity": {"podAntiAffinity": rule}}, **parts) for gpus in (0, 4)
    )
    return [pod_group(name, 2, team, queue=team, networkTopology={"highestTierAllowed": 1}), *members]


async def _planning(sandbox: Sandbox, count: int, bound: Mapping[str, Binding]) -> Figures:
    """The gangs wait for their teams' queues, which are then created."""
    teams = [f"team-{index}" for index in range(_NAMESPACES)]
    await install_all(sandbox.api)
    await create_all(sandbox.api, [*wired_nodes(_WIRED_NODES), *map(namespace, teams)])
    await create_all(sandbox.api, (each for index in range(_SLOW_GANGS) for each in _slow_gang(index)))
    await (crew := _Crew(sandbox, count, sandbox.redis_url)).fill()
    processes = [replica.process for replica in crew.replicas]
    await meters.settle(*processes)
    before, began = [meters.cpu_seconds(each) for each in processes], time.monotonic()
    await create_all(sandbox.api, map(volcano_queue, teams))
    await until(lambda: len(bound) == 2 * _SLOW_GANGS, "all pods to be bound", 600)
    used = [meters.cpu_seconds(each) - earlier for each, earlier in zip(processes, before, strict=True)]
    appends, conflicts = sum(await crew.read("ledger_appends_total")), sum(await crew.read("ledger_conflicts_total"))
    return {
        "gangs_per_s": _SLOW_GANGS / (time.monotonic() - began),
        "busiest_cpu_ms_per_gang": 1000 * max(used) / _SLOW_GANGS,
        "cpu_ms_per_gang": 1000 * sum(used) / _SLOW_GANGS,
        "busiest_replica_share": max(await crew.read("binds_total")) / len(bound),
        "plans_of_peers_per_gang": sum(await crew.read("peer_evaluations_total")) / _SLOW_GANGS,
        "conflict_rate": conflicts / (appends + conflicts),
    }


async def _takeovers(sandbox: Sandbox, crew: _Crew, trials: int, bound: Mapping[str, Binding]) -> Figures:
    names = (f"probe-{index}" for index in itertools.count())

    async def probe() -> float:
        """When a new pod was bound. All probes share a namespace, and so a shard."""
        name = next(names)
        await create(sandbox.api, pod(name, cpu="1m"))
        await until(lambda: name in bound, f"{name} to be bound", 60)
        return bound[name].seen_at

    async def takeover(number: signal.Signals) -> float:
        await crew.fill()
        before = await crew.read("binds_total")
        await probe()

        async def binders() -> list[RouseProcess]:
            counts = zip(crew.replicas, before, await crew.read("binds_total"), strict=True)
            return [replica for replica, earlier, later in counts if later > earlier]

        await until(binders, "a replica to count the bind", 10)
        owner, began = (await binders())[0], time.monotonic()
        owner.signal(number)
        seconds = await probe() - began
        await owner.process.wait()
        return seconds

    figures = {}
    for number in (signal.SIGTERM, signal.SIGKILL):
        seconds = [await takeover(number) for _ in range(trials)]
        figures[f"takeover_{number.name.lower()}_p50_s"] = statistics.median(seconds)
        figures[f"takeover_{number.name.lower()}_max_s"] = max(seconds)
    return figures
