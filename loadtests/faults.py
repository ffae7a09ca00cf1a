"""Replays a trace of node failures under large gangs and a backlog, through a whole replica on a virtual clock."""

import argparse
import asyncio
import csv
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from controlplane.kube.labels import OUTAGES
from controlplane.runtime.errors import UserError
from controlplane.runtime.pulse import wall
from controlplane.runtime.settings import Settings
from controlplane.sandbox import teams
from controlplane.simulator.run import Simulation, at_end_of
from controlplane.simulator.scenario import scenario_of
from loadtests.options import between
from loadtests.report import Figures, Report, say
from watchers.api.kinds import PODS
from watchers.api.protocol import Object
from watchers.manifests import documents_of

_GPUS_A_NODE, _HOUR, _DAY = 8, 3600, 86400
_GANGS = (0.32, 0.16, 0.16, 0.08, 0.08)  # shares of the nodes
_POLICIES = {"repair": (True, Settings().recovery_timeout), "requeue_at_once": (False, 1), "wait_30m": (False, 1800)}
"""Whether lost members are replaced, and the recovery timeout."""

_Outages = dict[int, list[tuple[int, int]]]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, help="a CSV file with time, node and event, which is start or end")
    parser.add_argument("--nodes", type=between(13, 10_000), default=400, help="of eight GPUs")
    parser.add_argument("--days", type=between(0.01, 1000.0), default=1000.0, help="leaves out later failures")
    parser.add_argument("--start-up", type=between(0, _HOUR), default=60, help="seconds until a new pod can work")
    parser.add_argument("--policy", choices=_POLICIES, action="append", help="instead of all three")


async def run(options: argparse.Namespace) -> Report:
    outages = _read(options.trace, options.nodes, int(options.days * _DAY))
    until = max(begins for each in outages.values() for begins, _ in each) + _DAY
    failures = sum(map(len, outages.values()))
    report = Report("faults", {"nodes": options.nodes, "failures": failures, "days": round(until / _DAY)})
    for name in options.policy or _POLICIES:
        say(f"replaying under {name}")
        objects = _objects(options.nodes, outages)
        report.figures[name] = await asyncio.to_thread(_replay, objects, until, options.start_up, *_POLICIES[name])
        if errors := report.figures[name].pop("errors"):
            report.violations.append(f"{errors} errors under {name}")
    return report


def _read(trace: Path, nodes: int, until: int) -> _Outages:
    """Return, by node, when each outage begins and ends."""
    outages: _Outages = defaultdict(list)
    times = defaultdict[tuple[int, str], list[int]](list)
    try:
        with trace.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                times[int(row["node"]), row["event"]].append(int(row["time"]))
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{trace} is not a CSV file with time, node and event: {error}") from None
    for node in range(nodes):
        ends = sorted(times[node, "end"])
        for number, begins in enumerate(sorted(each for each in times[node, "start"] if each < until)):
            outages[node].append((max(begins, 1), ends[number] if number < len(ends) else until + _DAY))
    if not outages:
        raise UserError(f"{trace} has no failure of these nodes in this time")
    return outages


def _objects(count: int, outages: _Outages) -> list[Object]:
    """The gangs are within their guarantee. Jobs of one node borrow all the rest, and as many again wait."""
    nodes, sizes = teams.pool(count), [int(share * count) for share in _GANGS]
    for number, spans in outages.items():
        listed = ",".join(f"{begins}s+{max(ends - begins, 1)}s" for begins, ends in spans)
        nodes[number]["metadata"].setdefault("annotations", {})[OUTAGES] = listed
    spare = count - sum(sizes)
    quotas = {"gangs": sum(sizes) * _GPUS_A_NODE, "backlog": 0, "spare": spare * _GPUS_A_NODE}
    gangs = [teams.job("gangs", f"gang-{number}", size, _GPUS_A_NODE) for number, size in enumerate(sizes)]
    backlog = [teams.job("backlog", f"small-{number}", 1, _GPUS_A_NODE) for number in range(2 * spare)]
    return [*nodes, *teams.queues(quotas), *gangs, *backlog]


@dataclass(slots=True)
class _Gang:
    """The time of one gang's pods. They do useful work only while all of them are ready and have started up."""

    size: int
    start_up: int
    ready: dict[str, float] = field(default_factory=dict)
    counted_until: float = 0
    useful: float = 0
    held: float = 0
    started: int = 0

    def count(self, now: float) -> None:
        self.held += len(self.ready) * (now - self.counted_until)
        if len(self.ready) >= self.size:
            self.useful += self.size * max(0, now - max(self.counted_until, max(self.ready.values()) + self.start_up))
        self.counted_until = now

    def put(self, uid: str, *, is_ready: bool) -> None:
        if is_ready != (uid in self.ready):
            self.count(wall())
            if is_ready:
                self.ready[uid], self.started = wall(), self.started + 1
            else:
                del self.ready[uid]


def _replay(objects: list[Object], until: int, start_up: int, repairs: bool, timeout: float) -> Figures:
    jobs = (each for each in objects if each["kind"] == "Job")
    gangs = {each["metadata"]["name"]: _Gang(each["spec"]["parallelism"], start_up) for each in jobs}

    def changed(old: Object | None, new: Object | None) -> None:
        metadata, conditions = (new or old or {})["metadata"], new["status"].get("conditions", ()) if new else ()
        is_ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
        gangs[metadata["ownerReferences"][0]["name"]].put(metadata["uid"], is_ready=is_ready)

    def prepare(simulation: Simulation) -> None:
        simulation.replica.state.repairs.enabled = repairs
        simulation.world.server.store.listen(PODS, changed)

    def figures(simulation: Simulation) -> Figures:
        for each in gangs.values():
            each.count(wall())
        large = [each for name, each in gangs.items() if name.startswith("gang-")]
        useful, wanted = sum(each.useful for each in large), sum(each.size for each in large) * until
        return {
            "gangs_useful_percent": 100 * useful / wanted,
            "gangs_lost_gpu_hours": (wanted - useful) * _GPUS_A_NODE / _HOUR,
            "survivors_idle_gpu_hours": (sum(each.held for each in large) - useful) * _GPUS_A_NODE / _HOUR,
            "gang_pods_restarted": sum(each.started - each.size for each in large),
            "small_jobs_started": sum(each.started for each in gangs.values()) - sum(each.started for each in large),
            "errors": simulation.replica.engine.tallies.errors,
            "cpu_s": time.process_time() - began,
        }

    began, scenario = time.process_time(), scenario_of(documents_of(objects, "object"))
    return at_end_of(scenario, Settings(recovery_timeout=timeout), figures, until=until, prepare=prepare)
