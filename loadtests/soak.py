"""Twenty minutes of churn, queued Jobs, preemption and faults: does memory grow, and is the watchdog ever needed?"""

import argparse
import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Sequence
from random import Random

from loadtests import meters
from loadtests.chaos.faults import REPLICAS, Fault, Kind, draw_episodes
from loadtests.chaos.trial import Trial, add_trial_options, hold
from loadtests.options import add_scale, between
from loadtests.report import Figures, Point, Report

_SETTINGS = ("seed", "nodes", "fault_every", "watchdog")
_WARM_UP = 1 / 3
_SAMPLES = 120
_SURVIVOR = 0
_ENDS_A_REPLICA = (Kind.KILL, Kind.CLEAN_RESTART)
_EMPTIES_REDIS = (Kind.REDIS_FLUSH, Kind.REDIS_RESTART, Kind.REDIS_FAILOVER)
_STARTED_BY_WATCHDOG = "started only thanks to the watchdog"


def configure(parser: argparse.ArgumentParser) -> None:
    add_trial_options(parser)
    add_scale(parser, "the minutes")
    add = parser.add_argument
    add("--minutes", type=between(0.01, 1440.0), default=20.0, help="the slopes leave out the first third")
    add("--fault-every", type=between(1.0, 3600.0), default=15.0, help="seconds between episodes of faults")
    add("--watchdog", type=between(1, 600), default=10, help="the replicas' setting, in seconds")


async def run(options: argparse.Namespace) -> Report:
    seconds = 60 * options.minutes * options.scale
    report = Report("soak", {"minutes": seconds / 60} | {name: getattr(options, name) for name in _SETTINGS})
    soak = _Soak(options, seconds, report)
    await hold(options, report, soak.run, watchdog=f"{options.watchdog}s")
    return report


class _Soak:
    def __init__(self, options: argparse.Namespace, seconds: float, report: Report) -> None:
        self._options, self._seconds, self._report = options, seconds, report
        self._rouse, self._redis = report.series.setdefault("rouse", []), report.series.setdefault("redis", [])
        self._figures = Figures()

    async def run(self, trial: Trial) -> Figures:
        await trial.run(self._episodes(trial))
        # From the logs, since a counter ends with its replica.
        rescued = [
            line for each in trial.all_replicas for line in each.log.splitlines() if _STARTED_BY_WATCHDOG in line
        ]
        self._report.violations += rescued[:10]
        trends = (trend(name, points, _WARM_UP * self._seconds) for name, points in self._report.series.items())
        memory = {name: value for figures in trends for name, value in figures.items()}
        return memory | self._figures | {"started_by_watchdog": len(rescued)}

    async def _episodes(self, trial: Trial) -> AsyncIterator[list[Fault]]:
        began, every = time.monotonic(), self._options.fault_every
        survivor, kinds = trial.all_replicas[_SURVIVOR], self._options.kinds
        drawn = draw_episodes(int(4 * self._seconds / every), kinds, Random(self._options.seed))
        cpu = meters.cpu_seconds(survivor.process)
        sampling = trial.beside(self._sample(trial, began))
        while drawn and (due := time.monotonic() - began + every) < self._seconds:
            await asyncio.sleep(every)
            if episode := sparing(drawn.pop(0), spare_redis=due > _WARM_UP * self._seconds):
                yield episode
        await sampling
        self._figures = {
            "survivor_cpu_ms_per_pod": 1000 * (meters.cpu_seconds(survivor.process) - cpu) / trial.pods_bound,
            "survivor_preemptions": await survivor.metric("rouse_preemptions_total"),
        }

    async def _sample(self, trial: Trial, began: float) -> None:
        while (elapsed := round(time.monotonic() - began, 1)) < self._seconds:
            self._rouse.append((elapsed, meters.rss_megabytes(trial.all_replicas[_SURVIVOR].process)))
            self._redis.append((elapsed, trial.redis.used_bytes / 1e6))
            await asyncio.sleep(self._seconds / _SAMPLES)


def sparing(episode: Sequence[Fault], *, spare_redis: bool) -> list[Fault]:
    """A restart would hide a leak. So one replica is only ever frozen, and after the warm-up Redis is left alone."""
    return [
        fault._replace(replica=REPLICAS - 1) if fault.kind in _ENDS_A_REPLICA and fault.replica == _SURVIVOR else fault
        for fault in episode
        if not (spare_redis and fault.kind in _EMPTIES_REDIS)
    ]


def trend(name: str, points: Sequence[Point], since: float) -> Figures:
    """A least-squares line through the points from `since` on, and each half's peak, which a sawtooth cannot sway."""
    kept = [point for point in points if point[0] >= since]
    if len(kept) < 2:
        return {}
    times, megabytes = zip(*kept, strict=True)
    return {
        f"{name}_slope_mb_per_min": 60 * statistics.linear_regression(times, megabytes).slope,
        f"{name}_earlier_peak_mb": max(megabytes[: len(kept) // 2]),
        f"{name}_later_peak_mb": max(megabytes[len(kept) // 2 :]),
    }
