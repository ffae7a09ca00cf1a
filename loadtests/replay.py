"""Replays a timed trace of GPU jobs through the production planner, on a virtual clock, under several policies."""

import argparse
import csv
import heapq
import math
import statistics
import time
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from random import Random

import numpy as np

from cache.model.gang import GangKey, GangRule, JobKey, Membership
from cache.model.node import Node
from cache.model.pod import Phase, Pod
from cache.model.queue import Queue, QueueRef, QueueSetup, Route, Via
from cache.model.resources import PODS
from cache.model.shape import shape
from cache.model.terms import Terms
from cache.state.cache import ClusterCache
from controlplane.planning.calibration import Calibration
from controlplane.planning.forecast import Estimate, forecast
from controlplane.planning.policy import Policy
from controlplane.runtime.errors import UserError
from controlplane.scheduler.engine import Engine
from loadtests.options import between
from loadtests.report import Figures, Report, say

_GPU, _GPUS_A_NODE = "nvidia.com/gpu", 8
_HOUR, _DAY = 3600, 86400
_FORECAST_EVERY, _FORECAST_ATTEMPTS = 6 * _HOUR, 20_000
_POLICIES = ("strict_fifo", "best_effort", "stated_limits", "backfill")


@dataclass(slots=True)
class _Job:
    team: str
    submitted: int
    duration: int
    gpus: int
    limit: int | None
    user: str = ""
    started: float = math.nan


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", type=Path, help="a folder of CSV files in the form of the ITP or KTH trace")
    parser.add_argument("--nodes", type=between(8, 10_000), default=170, help="of eight GPUs")
    parser.add_argument("--days", type=between(0.01, 1000.0), default=1000.0, help="leaves out later submissions")
    parser.add_argument(
        "--overstate", type=between(1.0, 100.0), default=3.0, help="a limit is up to this many durations"
    )
    parser.add_argument("--no-limits", action="store_true", help="no job states its run time")
    parser.add_argument("--reservations", type=between(1, 64), default=Policy().reservations, help="held at once")
    parser.add_argument("--policy", choices=_POLICIES, action="append", help="instead of all four")


async def run(options: argparse.Namespace) -> Report:
    jobs = _read(options.trace, options.days * _DAY, options.overstate)
    if options.no_limits:
        jobs = [replace(job, limit=None) for job in jobs]
    report = Report("replay", {"jobs": len(jobs), "nodes": options.nodes, "overstate": options.overstate})
    for name in options.policy or _POLICIES:
        say(f"replaying under {name}")
        began, replay = (
            time.process_time(),
            _Replay(name, options.nodes, options.reservations, [replace(job) for job in jobs]),
        )
        replay.run()
        report.figures[name] = replay.figures() | {"cpu_s": time.process_time() - began}
        if left := sum(math.isnan(job.started) for job in replay.jobs):
            report.violations.append(f"{left} jobs never started under {name}")
    return report


def _read(folder: Path, until: float, overstate: float) -> list[_Job]:
    rng, jobs = Random(0), []
    for path in sorted(folder.glob("*.csv")):
        with path.open(newline="", encoding="utf-8-sig") as file:
            for line, row in enumerate(csv.DictReader(file), 2):
                try:
                    jobs.append(_job_of(path.stem, row, rng.uniform(1, overstate)))
                except (KeyError, TypeError, ValueError, OverflowError) as error:
                    raise UserError(f"{path}, line {line}: {type(error).__name__}: {error}") from error
    if not (jobs := sorted((job for job in jobs if job.submitted <= until), key=lambda job: job.submitted)):
        raise UserError(f"{folder} holds no job")
    return jobs


def _job_of(team: str, row: dict[str, str], overstated: float) -> _Job:
    submitted, duration = int(float(row["submission_time"])), int(float(row["duration"]))
    gpus = int(row["nodes"]) * _GPUS_A_NODE if "nodes" in row else int(float(row["num_gpu"]))
    limit = int(row["time_limit"]) if "time_limit" in row else math.ceil(duration * overstated)
    return _Job(team, submitted, duration, gpus, limit, row.get("user", ""))


class _Replay:
    """No quota applies, so that the policies differ in nothing else. A trace with users has one queue for them all."""

    def __init__(self, name: str, nodes: int, reservations: int, jobs: list[_Job]) -> None:
        self.jobs, self._backfills, self._capacity = jobs, name in ("stated_limits", "backfill"), nodes * _GPUS_A_NODE
        self._state = state = ClusterCache()
        self._policy = policy = Policy(reservations=reservations) if self._backfills else Policy(reserve_after=0)
        self._engine = Engine(
            state, identity="replay", owns=lambda _: True, policy=policy, watchdog=0, gang_deadline=30, rng=Random(0)
        )
        self._learns = name == "backfill"
        if name == "strict_fifo" or jobs[0].user:
            queue = Queue("Queue/all", strict=name == "strict_fifo")
            state.queues.configure(QueueSetup({queue.id: queue}, {}, {QueueRef(Via.NAMESPACE, ""): Route(queue.id)}))
        for number in range(nodes):
            state.nodes.put(Node(f"node-{number}", {}, ((_GPU, _GPUS_A_NODE), (PODS, 110))))
        self._versions = count(1)
        self._waiting: dict[JobKey, _Job] = {}
        self._ends: list[tuple[float, str]] = []
        self._estimates: list[tuple[float, _Job, Estimate]] = []
        self._calibration, self._in_use = Calibration(), 0
        self._backlog_seconds = self._gpu_seconds = 0.0

    def run(self) -> None:
        arrivals, now, forecast_at = self.jobs[::-1], 0.0, 0.0
        while arrivals or self._ends:
            timer = self._engine.next_timer()
            times = arrivals[-1].submitted if arrivals else None, self._ends[0][0] if self._ends else None, timer
            then, now = now, max(now, min(each for each in times if each is not None))
            if self._waiting:
                self._backlog_seconds += now - then
                self._gpu_seconds += (now - then) * self._in_use
            self._state.advance(now)
            while self._ends and self._ends[0][0] <= now:
                pod = self._state.pods[heapq.heappop(self._ends)[1]]
                if self._learns:
                    self._state.put_pod(replace(pod, phase=Phase.SUCCEEDED))
                self._state.remove_pod(pod.uid)
                self._in_use -= dict(pod.shape.requests)[_GPU]
            while arrivals and arrivals[-1].submitted <= now:
                self._submit(arrivals.pop())
            self._schedule(now)
            if self._backfills and self._waiting and now >= forecast_at:
                forecast_at = now + _FORECAST_EVERY
                found = forecast(self._state, self._engine.backlog.waiting(), self._policy, _FORECAST_ATTEMPTS)
                fitted = self._calibration.fit(found, now)
                self._estimates += [(now, self._waiting[key], estimate) for key, estimate in fitted.items()]

    def figures(self) -> Figures:
        figures = {"gpu_use_in_backlog_%": 100 * self._gpu_seconds / (self._capacity * self._backlog_seconds or 1)}
        figures["days_of_backlog"] = self._backlog_seconds / _DAY
        for name, large in (("multi_node", True), ("one_node", False)):
            waits = [(job.started - job.submitted) / _HOUR for job in self.jobs if (job.gpus > _GPUS_A_NODE) == large]
            figures |= {f"{name}_wait_p{n}_h": float(np.nanpercentile(waits or [0], n)) for n in (50, 95, 100)}
        slowdowns = ((job.started - job.submitted + job.duration) / max(job.duration, 10) for job in self.jobs)
        figures["mean_bounded_slowdown"] = statistics.fmean(max(1, each) for each in slowdowns)
        return figures | self._figures_of_estimates()

    def _figures_of_estimates(self) -> Figures:
        known = [
            (job.started - now, job.started - expected, earliest <= job.started <= latest, latest - earliest)
            for now, job, (_, earliest, latest, expected, *_) in self._estimates
            if earliest is not None and latest is not None and expected is not None
        ]
        waits, errors, within, widths = zip(*known or [(0.0, 0.0, False, 0.0)], strict=True)
        return {
            "estimates": len(self._estimates),
            "estimates_unknown_%": 100 * (1 - len(known) / len(self._estimates)) if self._estimates else 0,
            "start_in_range_%": 100 * statistics.fmean(within),
            "range_p50_h": statistics.median(widths) / _HOUR,
            "error_p50_h": statistics.median(map(abs, errors)) / _HOUR,
            "remaining_wait_p50_h": statistics.median(waits) / _HOUR,
        }

    def _submit(self, job: _Job) -> None:
        name, pods = f"job-{next(self._versions)}", math.ceil(job.gpus / _GPUS_A_NODE)
        form = shape(((_GPU, min(job.gpus, _GPUS_A_NODE)), (PODS, 1)))
        gang = Membership(GangKey(job.team, name, "replay"), rule=GangRule(pods)) if pods > 1 else None
        terms = Terms(job.limit if self._backfills else None, user=job.user)
        for index in range(pods):
            uid, version = f"{name}-{index}", next(self._versions)
            self._state.put_pod(Pod(uid, job.team, uid, version, job.submitted, {}, form, membership=gang, terms=terms))
        self._waiting[(gang.gang,) if gang else f"{name}-0"] = job

    def _schedule(self, now: float) -> None:
        state, engine = self._state, self._engine
        engine.absorb(now)
        while (assumed := engine.step(now)) is not None:
            if assumed:
                job = self._waiting.pop(key := state.gangs.job_key(state.pods[assumed[0].uid]))
                self._calibration.note_start(key, now)
                job.started = now
                self._in_use += job.gpus
            for each in assumed:
                state.put_pod(replace(state.pods[each.uid], node=each.node, started=math.ceil(now)))
                heapq.heappush(self._ends, (now + job.duration, each.uid))
        engine.transaction.commit()
        engine.backlog.take_news()
        engine.take_changed_gangs()
        if engine.tallies.errors:
            raise UserError("the planner failed; see the log")
