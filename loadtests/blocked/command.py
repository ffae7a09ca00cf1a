"""Four-pod gangs come and go on top of 0, 5,000 and 50,000 blocked jobs. Then nothing changes."""

import argparse
import asyncio
import time
from contextlib import suppress
from functools import partial

import numpy as np

from controlplane.crds.install import install
from controlplane.crds.table import DEFINITIONS
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.process import Process
from loadtests import meters
from loadtests.blocked import backlog
from loadtests.blocked.offers import Offers
from loadtests.options import between
from loadtests.report import Figures, Report, say
from loadtests.subjects import Start, add_race_options, compare
from loadtests.watching import OverdueError, PodWatch, until
from watchers.api.protocol import Api, Object

_FEWEST_NODES = 12  # They have room for the teams' own pods, and for some gangs.
_COMPARED = ("gangs_per_s", "p95_ms", "cpu_ms_per_gang", "cpu_over_harness")
_WRITTEN_WHILE_IDLE = ("leases", "configmaps")


def configure(parser: argparse.ArgumentParser) -> None:
    add_race_options(parser)
    add = parser.add_argument
    add("--nodes", type=between(1, 5000), default=1000, help="nodes of 8 GPUs, half of which are taken")
    add("--backlogs", type=between(0, 200_000), nargs="+", default=[0, 5000, 50_000], help="blocked jobs")
    add("--shapes", type=between(5, 20_000), default=2000, help="among the blocked jobs")
    add("--seconds", type=between(0.1, 600.0), default=10.0, help="of throughput, and of latency, on each backlog")
    add("--at-once", type=between(1, 256), default=16, help="gangs on offer while throughput is measured")
    add("--rate", type=between(0.1, 200.0), default=10.0, help="gangs a second while latency is measured")
    add("--idle-seconds", type=between(0.0, 3600.0), default=300.0, help="one round of the watchdog; 0 for none")
    add("--patience", type=between(1.0, 3600.0), default=20.0, help="seconds after which a gang is given up")
    add("--settling", type=between(1.0, 3600.0), default=300.0, help="seconds for going idle on a new backlog")


async def run(options: argparse.Namespace) -> Report:
    nodes = max(_FEWEST_NODES, round(options.nodes * options.scale))
    shapes = max(len(backlog.REASONS), round(options.shapes * options.scale))
    sizes = sorted({round(size * options.scale) for size in options.backlogs})
    timing = {name: getattr(options, name) for name in ("seconds", "at_once", "rate", "idle_seconds")}
    report = Report("blocked", {"nodes": nodes, "backlogs": sizes, "shapes": shapes, **timing})
    return await compare(report, partial(_race, options, nodes, shapes, sizes), options.subject)


async def _race(
    options: argparse.Namespace, nodes: int, shapes: int, sizes: list[int], sandbox: Sandbox, start: Start
) -> tuple[Figures, list[str]]:
    api = sandbox.api
    await asyncio.gather(*(install(api, each) for each in DEFINITIONS if each.name.endswith("scheduling.volcano.sh")))
    await manifests.create_all(api, backlog.cluster(nodes))
    await manifests.create_all(api, backlog.residents(nodes))
    subject, offers, figures = start(), Offers(api, options.patience), Figures()
    is_peer = subject.name == "kube-scheduler"
    settle = partial(meters.settle, subject, window=min(2, options.seconds), limit=options.settling)
    async with PodWatch(api, offers.observe, "spec.nodeName!=").running():
        for _ in range(2):  # The first waits for the start, and the second warms up.
            await offers.flood(options.at_once, options.seconds / 5)
        for filled, size in zip([0, *sizes], sizes, strict=False):
            say(f"Filling up to {size:,} blocked jobs")
            began = time.monotonic()
            await manifests.create_all(
                api, (backlog.blocked_job(n, shapes, gated=is_peer) for n in range(filled, size))
            )
            found: Figures = {"went_idle": int(await settle()), "fill_s": time.monotonic() - began}
            found |= await _offer(options, offers, sandbox, subject)
            say(", ".join(f"{name}={value:.4g}" for name, value in found.items()))
            figures |= {f"{name}_at_{size}": value for name, value in found.items()}
            if offers.given_up or not found["went_idle"]:
                say("It does not keep up with this backlog, so no larger one is built")
                break
        for name in _COMPARED:
            first, last = figures[f"{name}_at_{sizes[0]}"], figures[f"{name}_at_{size}"]
            figures[f"{name}_last_over_first"] = last / first if first else 0
        if options.idle_seconds and size == sizes[-1]:
            await settle()
            figures |= await _idle(sandbox, subject, options.idle_seconds)
    violations = [f"{name} was bound" for name in sorted(offers.wrongly_bound)[:10]]
    if offers.given_up and not is_peer:
        violations.append(f"{offers.given_up} gangs were not bound within {options.patience:g} s")
    if not (found["went_idle"] or is_peer):
        violations.append(f"it did not go idle on {size:,} blocked jobs within {options.settling:g} s")
    if not is_peer:
        violations += await _misblocked(api, shapes, size)
    return figures | {"gangs_given_up": offers.given_up}, violations


async def _misblocked(api: Api, shapes: int, size: int) -> list[str]:
    """The last job of each reason must have been told that reason, or the backlog is not the one that is claimed."""
    found = []
    for number in range(size)[-len(backlog.REASONS) :]:
        job = backlog.blocked_job(number, shapes, gated=False)
        with suppress(OverdueError):
            await until(partial(_told, api, job), "its reason", 10)
        name, told = job["metadata"]["name"], await _told(api, job)
        if backlog.TOLD[name.split("-")[1]].lower() not in told.lower():
            found.append(f"{name} was told {told!r}")
    return found


async def _told(api: Api, pod: Object) -> str:
    conditions = (await manifests.read(api, pod))["status"].get("conditions", ())
    return " ".join(f"{each['reason']}: {each['message']}" for each in conditions if each["status"] == "False")


async def _offer(options: argparse.Namespace, offers: Offers, sandbox: Sandbox, subject: Process) -> Figures:
    """Latency comes first, as the events of a flood would trail into it.

    The harness does the same for each gang on any backlog, so its CPU shows how the machine's speed has drifted.
    """
    paced = await offers.pace(options.rate, options.seconds)
    cpu, beside, given_up = meters.cpu_seconds(subject), meters.cpu_seconds_beside(sandbox), offers.given_up
    flood, seconds = await offers.flood(options.at_once, options.seconds)
    cpu = meters.cpu_seconds(subject) - cpu
    beside = {name: total - beside[name] for name, total in meters.cpu_seconds_beside(sandbox).items()}
    return {
        "gangs_per_s": (len(flood) - (offers.given_up - given_up)) / seconds,
        "p50_ms": 1000 * float(np.percentile([timing.bound for timing in paced], 50)),
        "p95_ms": 1000 * float(np.percentile([timing.bound for timing in paced], 95)),
        "creation_p95_ms": 1000 * float(np.percentile([timing.created for timing in paced], 95)),
        "cpu_ms_per_gang": 1000 * cpu / len(flood),
        **{f"{name}_cpu_ms_per_gang": 1000 * spent / len(flood) for name, spent in beside.items()},
        "cpu_over_harness": cpu / beside["harness"],
        "rss_mb": meters.rss_megabytes(subject),
    }


async def _idle(sandbox: Sandbox, subject: Process, seconds: float) -> Figures:
    """The writes include the API server's own, to its Lease."""
    say(f"Changing nothing for {seconds:g} s")
    before, cpu, began = await meters.writes_by_resource(sandbox), meters.cpu_seconds(subject), time.monotonic()
    await asyncio.sleep(seconds)
    share = (meters.cpu_seconds(subject) - cpu) / (time.monotonic() - began)
    writes = await meters.writes_by_resource(sandbox) - before
    others = writes.keys() - _WRITTEN_WHILE_IDLE
    return {
        "idle_percent_of_core": 100 * share,
        "idle_writes_unexpected": sum(writes[resource] for resource in others),
        **{f"idle_writes_{resource}": writes[resource] for resource in (*_WRITTEN_WHILE_IDLE, *sorted(others))},
    }
