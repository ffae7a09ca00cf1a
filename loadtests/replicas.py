"""Throughput, CPU, ledger conflicts and takeover time for 1, 2 and 3 replicas."""

import argparse
import asyncio
import itertools
import signal
import statistics
import time
from collections.abc import Mapping, Sequence

from controlplane.runtime.settings import Settings
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import create, create_all, gang, namespace, node, patch, pod
from controlplane.sandbox.replica import RouseProcess
from loadtests import meters
from loadtests.options import between
from loadtests.report import Figures, Report, say
from loadtests.watching import Binding, bindings, until
from watchers.api.protocol import Object

_NAMESPACES, _GANG_SIZE = 60, 8
_PODS_PER_NODE = 100  # Few nodes, so that uncordoning them all is close to one moment.


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pods", type=between(16, 50_000), default=2400, help="half in gangs and half alone")
    parser.add_argument("--takeovers", type=between(1, 20), default=3, help="trials for each signal")
    parser.add_argument("--replicas", type=between(1, 8), nargs="+", default=[1, 2, 3], help="the counts to measure")


async def run(options: argparse.Namespace) -> Report:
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
