"""5,000 nodes, 150,000 running pods, 100,000 waiting jobs and 1,000 queues, replayed to Rouse: memory and stalls."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from controlplane.sandbox.folders import scratch_folder
from controlplane.sandbox.network import LOOPBACK, get, reserved_port
from controlplane.sandbox.process import Process
from controlplane.sandbox.redis_server import RedisServer
from controlplane.simulator.apiserver.rest import ApiServer
from controlplane.simulator.apiserver.store import Store
from loadtests import meters
from loadtests.large import probe
from loadtests.large.cluster import CUSTOM_KINDS, PODS_PER_NODE, Cluster, Size
from loadtests.large.server import Server
from loadtests.options import add_scale, between
from loadtests.report import Report, say
from loadtests.serving import serving

_SCRAPES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    add = parser.add_argument
    add("--nodes", type=between(1, 20_000), default=5000, help=f"each runs {PODS_PER_NODE} pods")
    add("--jobs", type=between(1, 500_000), default=100_000, help="waiting jobs")
    add("--queues", type=between(1, 10_000), default=1000, help="leaf queues")
    add("--suspended-share", type=between(0.0, 0.9), default=0.25, help="of the queues and jobs are Kueue's")
    add("--shapes-per-queue", type=between(1, 1000), default=10, help="among its waiting jobs")
    add("--churn-rate", type=between(1, 2000), default=50, help="jobs that end, and others that come, in a second")
    add("--churn-seconds", type=between(0.1, 3600.0), default=20.0, help="how long they do")
    add("--idle-seconds", type=between(0.1, 60.0), default=2.0, help="a phase ends once Rouse is idle for so long")
    add("--patience", type=between(1.0, 7200.0), default=600.0, help="or after so many seconds in vain")
    add("--watchdog", default="5m", help="Rouse's setting. Its retries count in the phase in which they fall")
    add("--stalls", type=between(0, 100), default=2, help="how many of each phase's longest stalls to explain")
    add("--frames", type=between(1, 100), default=12, help="how far into the calls to follow a stall")


async def run(options: argparse.Namespace) -> Report:
    counts = (max(2, round(count * options.scale)) for count in (options.nodes, options.jobs, options.queues))
    size = Size._make((*counts, options.suspended_share, options.shapes_per_queue))
    report = Report("large", size._asdict() | {"running_pods": size.nodes * PODS_PER_NODE})
    say("Making the objects")
    cluster = Cluster(api := ApiServer(store := Store(1)), size)
    cluster.fill()
    server = Server(api, CUSTOM_KINDS, cluster.on_write)
    async with AsyncExitStack() as stack:
        folder, port = stack.enter_context(scratch_folder()), stack.enter_context(reserved_port())
        api_url = await stack.enter_async_context(serving(server.handle))
        redis = await stack.enter_async_context(RedisServer())
        flags = (f"--redis-url={redis.url}", f"--listen={LOOPBACK}:{port}", f"--watchdog={options.watchdog}")
        rouse = _start(folder, api_url, options.frames, *flags)
        stack.callback(rouse.kill)
        say(f"Rouse is process {rouse.pid}, and logs to {rouse.log_file}")
        phases = _Phases(options, report, rouse, server, folder / "stalls")
        await _play(options, size, phases, store, cluster, f"http://{LOOPBACK}:{port}")
        report.violations += [line for line in rouse.log.splitlines() if "Traceback (most recent" in line][:3]
    if not report.figures["churn"]["binds"]:
        report.violations.append("no waiting pod took the room of one that ended")
    return report


class _Phases:
    def __init__(self, options: argparse.Namespace, report: Report, rouse: Process, server: Server, stalls: Path):
        self._options, self._report, self.server, self._stalls = options, report, server, stalls
        self.rouse = rouse

    @asynccontextmanager
    async def measure(self, name: str, units: int, *, until_idle: bool = True) -> AsyncIterator[None]:
        began, cpu, writes = time.monotonic(), meters.cpu_seconds(self.rouse), self.server.writes.copy()
        yield
        if until_idle and not await meters.settle(
            self.rouse, window=self._options.idle_seconds, limit=self._options.patience
        ):
            self._report.violations.append(f"{name}: Rouse did not go idle")
        stalls = [stall for stall in probe.read_stalls(self._stalls) if stall.ended > began]
        stalls.sort(key=lambda stall: -stall.seconds)
        cpu, writes = meters.cpu_seconds(self.rouse) - cpu, self.server.writes - writes
        self._report.figures[name] = figures = {
            "seconds": time.monotonic() - began,
            "longest_stall_ms": 1000 * max((stall.seconds for stall in stalls), default=probe.SHORTEST_STALL),
            "longest_gc_ms": 1000 * max((stall.gc_seconds for stall in stalls), default=0),
            "stalls_over_250_ms": sum(stall.seconds > 0.25 for stall in stalls),
            "peak_rss_mb": meters.peak_rss_megabytes(self.rouse),
            "rss_mb": meters.rss_megabytes(self.rouse),
            "cpu_s": cpu,
            "units": units,
            "cpu_ms_per_unit": 1000 * cpu / units,
            "binds": writes["binding"],
            "other_writes": writes.total() - writes["binding"] - writes["leases"],
        }
        say(f"{name}: {figures['seconds']:.0f} s, {figures['peak_rss_mb']:.0f} MB at most")
        for stall in stalls[: self._options.stalls]:
            say(_explain(stall))


async def _play(
    options: argparse.Namespace, size: Size, phases: _Phases, store: Store, cluster: Cluster, url: str
) -> None:
    """The units of work are objects, waiting jobs, turnovers, objects, edits and scrapes."""

    async def ready() -> bool:
        return (await get(f"{url}/readyz"))[0] == 200

    def objects() -> int:
        return sum(map(len, store.objects.values()))

    async with phases.measure("start", objects(), until_idle=False):
        await phases.rouse.wait_until(ready, options.patience)
    async with phases.measure("parking", size.waiting_jobs):
        pass  # Each waiting job is planned, and told why it waits.
    turns = max(1, round(options.churn_rate * options.churn_seconds))
    async with phases.measure("churn", turns):
        began = time.monotonic()
        for turn in range(turns):
            await asyncio.sleep(began + turn / options.churn_rate - time.monotonic())
            cluster.turn_over()
    async with phases.measure("relist", objects()):
        phases.server.expire_watches()
        await asyncio.sleep(options.idle_seconds)  # The informers back off first.
    async with phases.measure("queue_edit", 1):
        cluster.edit_queues()
    async with phases.measure("metrics", _SCRAPES):
        for _ in range(_SCRAPES):
            status, page = await get(f"{url}/metrics")
            if status != 200:
                raise phases.rouse.failure(f"did not serve /metrics: {status or page}")


def _start(folder: Path, api_url: str, frames: int, *flags: str) -> Process:
    config = {
        "current-context": "replay",
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
        "clusters": [{"name": "replay", "cluster": {"server": api_url}}],
        "users": [{"name": "replay", "user": {}}],
    }
    (kubeconfig := folder / "kubeconfig").write_text(json.dumps(config))
    command = (
        sys.executable,
        "-m",
        probe.__name__,
        folder / "stalls",
        frames,
        "run",
        "--kubeconfig",
        kubeconfig,
        *flags,
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ROUSE_", "OTEL_"))}
    return Process("rouse", command, folder, env)


def _explain(stall: probe.Stall) -> str:
    spent = f"{1000 * stall.cpu_seconds:.0f} ms on the CPU, {1000 * stall.gc_seconds:.0f} ms collecting garbage"
    causes = (f"    {1000 * seconds:6.0f} ms  {stack}" for stack, seconds in stall.causes)
    return "\n".join([f"  A stall of {1000 * stall.seconds:.0f} ms: {spent}", *causes])
