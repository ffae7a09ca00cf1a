"""Four-pod gangs come and go on top of 0, 5,000 and 50,000 blocked jobs. Then nothing changes."""

import argparse
import asyncio
import time
from contextlib import suppress
from functools import partial

from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.process import Process
from loadtests import meters
from loadtests.blocked import backlog
from loadtests.blocked.stand import Stand, standing
from loadtests.options import between
from loadtests.report import Figures, Report, say
from loadtests.subjects import Found, add_race_options, chosen_subjects, measure
from loadtests.watching import OverdueError, until
from watchers.api.protocol import Api, Object

_FEWEST_NODES = 12  # They have room for the teams' own pods, and for some gangs.
_COMPARED = ("gangs_per_s", "p95_ms", "cpu_ms_per_gang", "api_server_cpu_ms_per_gang")
_TURNS = 8
_WRITTEN_WHILE_IDLE = ("leases", "configmaps")


def configure(parser: argparse.ArgumentParser) -> None:
    add_race_options(parser)
    add = parser.add_argument
    add("--nodes", type=between(1, 5000), default=1000, help="nodes of 8 GPUs, half of which are taken")
    add("--backlogs", type=between(0, 200_000), nargs="+", default=[0, 5000, 50_000], help="blocked jobs")
    add("--shapes", type=between(5, 20_000), default=2000, help="among the blocked jobs")
    add("--seconds", type=between(0.1, 600.0), default=16.0, help="of throughput, and of latency, on each backlog")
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
    for subject in chosen_subjects(options.subject):
        await measure(report, subject, partial(_race, options, subject, nodes, shapes, sizes))
    return report


async def _race(
    options: argparse.Namespace, name: str, nodes: int, shapes: int, sizes: list[int], sandbox: Sandbox
) -> Found:
    api, figures, is_peer = sandbox.api, Figures(), name == "kube-scheduler"
    async with (
        Sandbox(controllers=False, kubelets=False) as second,
        standing(second, name, nodes, options.patience) as control,
        standing(sandbox, name, nodes, options.patience) as stand,
    ):
        subject, offers = stand.subject, stand.offers
        settle = partial(meters.settle, subject, window=min(2, options.seconds), limit=options.settling)
        for each in 2 * (stand, control):  # The first waits for the start, and the second warms up.
            await each.offers.flood(options.at_once, options.seconds / 5)
        for filled, size in zip([0, *sizes], sizes, strict=False):
            say(f"Filling up to {size:,} blocked jobs")
            began = time.monotonic()
            await manifests.create_all(
                api, (backlog.blocked_job(n, shapes, gated=is_peer) for n in range(filled, size))
            )
            found: Figures = {"went_idle": int(await settle()), "fill_s": time.monotonic() - began}
            found |= await _offer(options, stand, control if found["went_idle"] else None)
            say(", ".join(f"{row}={value:.4g}" for row, value in found.items()))
            figures |= {f"{row}_at_{size}": value for row, value in found.items()}
            if offers.given_up or not found["went_idle"]:
                say("It does not keep up with this backlog, so no larger one is built")
                break
        if options.idle_seconds and size == sizes[-1]:
            await settle()
            figures |= await _idle(sandbox, subject, options.idle_seconds)
    violations = [f"{pod} was bound" for pod in sorted(offers.wrongly_bound)[:10]]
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


async def _offer(options: argparse.Namespace, stand: Stand, control: Stand | None) -> Figures:
    """The control has no backlog. They take short turns, since a machine's speed drifts by more than a backlog costs.

    Latency comes first, as the events of a flood would trail into it.
    """
    turns = _TURNS * ([stand, control] if control else [stand])
    for each in turns:
        await each.pace(options.rate, options.seconds / _TURNS)
    for each in turns:
        await each.flood(options.at_once, options.seconds / _TURNS)
    figures = stand.take_figures()
    if control:
        without = control.take_figures()
        figures |= {f"{row}_over_control": figures[row] / without[row] for row in _COMPARED if without[row]}
    return figures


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
