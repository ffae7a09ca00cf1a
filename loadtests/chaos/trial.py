"""Three replicas, their load, the faults and the auditor, from the start to the verdict."""

import argparse
import asyncio
import shutil
import tempfile
import time
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import TextIO

from controlplane.runtime.errors import UserError
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.replica import RouseProcess
from loadtests.chaos.auditor import Auditor
from loadtests.chaos.faults import RECOVERY_LIMIT, REPLICAS, Fault, Kind, Saboteur
from loadtests.chaos.load import Load
from loadtests.chaos.queued import QueuedLoad
from loadtests.chaos.redis_faults import FaultyRedis
from loadtests.options import between
from loadtests.report import Figures, Report, say
from loadtests.watching import OverdueError, PodWatch, until
from watchers.api.protocol import Api, Object

_DRAIN_LIMIT = 180.0
_REDIS_LIMIT_MB = 16


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=1, help="fixes the faults and the jobs, though not their timing")
    add("--kinds", type=Kind, nargs="+", choices=list(Kind), default=list(Kind), help="the faults to draw from")
    add("--nodes", type=between(4, 200), default=12, help="nodes of 8 GPUs")
    add("--lease-duration", type=between(2, 30), default=4, help="the replicas' setting, in seconds")
    add("--gang-deadline", type=between(1, 60), default=8, help="the replicas' setting, in seconds")
    add("--partial-limit", type=between(0.0, 600.0), default=45.0, help="seconds that a gang may be bound in part")
    add("--keep-logs", action="store_true", help="keep the logs even without a violation")


async def hold(
    options: argparse.Namespace,
    report: Report,
    executor: Callable[["Trial"], Awaitable[Figures]],
    *,
    watchdog: str = "off",
) -> None:
    """`executor` runs the trial, and gives figures of its own."""
    async with Sandbox(controllers=True) as sandbox, FaultyRedis(sandbox) as redis:
        # The auditor and the load have an API server of their own, so they miss nothing when Rouse's is killed.
        witness = await sandbox.add_api_server()
        with (sandbox.folder / "timeline.log").open("w") as timeline:
            trial = Trial(options, sandbox, witness, redis, timeline, watchdog=watchdog)
            own = await executor(trial)
        report.violations += trial.violations()
        report.figures["total"] = own | trial.figures() | {"violations": len(report.violations)}
        if report.violations or options.keep_logs:
            report.logs = _keep_logs(sandbox.folder)


class Trial:
    def __init__(
        self,
        options: argparse.Namespace,
        sandbox: Sandbox,
        witness: Api,
        redis: FaultyRedis,
        timeline: TextIO,
        *,
        watchdog: str,
    ) -> None:
        self._sandbox, self.redis, self._timeline = sandbox, redis, timeline
        self._load = Load(witness, options.nodes, Random(f"load {options.seed}"))
        self._queued = QueuedLoad(witness, options.nodes, Random(f"queued {options.seed}"))
        self._loads: list[Load | QueuedLoad] = [self._load, self._queued]
        self._auditor = Auditor(self._load.nodes, options.partial_limit, self._queued.quota)
        self._watch = PodWatch(witness, self._observe)
        lease, deadline = options.lease_duration, options.gang_deadline
        flags = (
            f"--watchdog={watchdog}",
            f"--lease-duration={lease}s",
            f"--gang-deadline={deadline}s",
            "--reserve-after=5s",
        )
        self._saboteur = Saboteur(sandbox, redis, flags, lease, self._note)
        self._tasks = asyncio.TaskGroup()
        self._guards: list[asyncio.Task[None]] = []
        self._failures: list[str] = []
        self._began = time.monotonic()
        self._longest_recovery = 0.0
        self._overlaps = 0

    @property
    def all_replicas(self) -> list[RouseProcess]:
        """In the order of their starts, with those that have ended."""
        return self._saboteur.all_replicas

    @property
    def pods_bound(self) -> int:
        return self._auditor.pods_bound

    async def run(self, episodes: AsyncIterator[list[Fault]]) -> None:
        """Whatever goes wrong becomes a violation."""
        try:
            await self._run(episodes)
        except* Exception as errors:
            self._failures = _causes(errors)

    def beside(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        """Runs it until the trial ends, at the latest."""
        self._guards.append(self._tasks.create_task(work))
        return self._guards[-1]

    async def _run(self, episodes: AsyncIterator[list[Fault]]) -> None:
        for load in self._loads:
            await load.prepare()
        async with self._watch.running(), self._tasks:
            self.beside(self._sandbox.supervise())
            self.beside(self._sample())
            for load in self._loads:
                self._tasks.create_task(load.run())
            await self._recover()
            async for episode in episodes:
                await self._endure(episode)
                if self._auditor.violations:
                    break
            await self._drain()
            for guard in self._guards:
                guard.cancel()
        for replica in self._saboteur.replicas:
            if replica.process.exit_code is None:
                await self._saboteur.stop(replica)

    def violations(self) -> list[str]:
        found = self._failures + self._auditor.violations + self._saboteur.unclean_stops
        for replica in self._saboteur.all_replicas:
            if replica.process.ended_unasked:
                found.append(f"{replica.process.name} exited by itself, with code {replica.process.exit_code}")
            if "Traceback (most recent call last)" in replica.log:
                found.append(f"{replica.process.name} logged a traceback")
        if self.redis.peak_bytes > _REDIS_LIMIT_MB * 1e6:
            found.append(f"Redis used more than {_REDIS_LIMIT_MB} MB")
        return found

    def figures(self) -> Figures:
        auditor = self._auditor
        return {
            "duration_s": time.monotonic() - self._began,
            "faults": self._saboteur.dealt.total(),
            **{f"faults_{kind.name.lower()}": self._saboteur.dealt[kind] for kind in Kind},
            "episodes_of_several_faults": self._overlaps,
            "ledger_entries_lost_in_failovers": self.redis.entries_lost,
            "pods_bound": auditor.pods_bound,
            "queued_jobs_finished": self._queued.finished,
            "gangs_started": auditor.gangs_started,
            "gangs_rolled_back": auditor.gangs_rolled_back,
            "started_gangs_evicted": len(auditor.started_gangs_evicted),
            "longest_partial_gang_s": auditor.longest_partial,
            "longest_recovery_s": self._longest_recovery,
            "redis_peak_mb": self.redis.peak_bytes / 1e6,
            "longest_ledger_entries": self.redis.longest_ledger,
            "audited_events": auditor.events,
            "auditor_relists": self._watch.relists,
        }

    async def _endure(self, episode: list[Fault]) -> None:
        self._overlaps += len(episode) > 1
        await self._saboteur.deal(episode)
        over = time.monotonic()
        await self._recover()
        self._longest_recovery = max(self._longest_recovery, time.monotonic() - over)
        kinds = " + ".join(fault.kind for fault in episode)
        say(f"{self._saboteur.dealt.total():4} faults, {self._auditor.pods_bound:6} pods bound: {kinds}")

    async def _recover(self) -> None:
        """The next faults are to strike replicas that are at work."""
        await until(self._all_active, "all replicas to be ready and active", RECOVERY_LIMIT, every=0.25)
        bound = self._auditor.pods_bound
        await until(lambda: self._auditor.pods_bound > bound, "another pod to be bound", RECOVERY_LIMIT)
        self._note("recovered")

    async def _all_active(self) -> bool:
        for replica in self._saboteur.replicas:
            if not await replica.ready() or await replica.metric("rouse_replicas") != REPLICAS:
                return False
        return True

    async def _drain(self) -> None:
        self._note("draining")
        for load in self._loads:
            load.submitting = False

        def unfinished() -> list[str]:
            return [name for load in self._loads for name in load.unfinished]

        try:
            await until(lambda: not unfinished(), "all work to drain", _DRAIN_LIMIT)
        except OverdueError as error:
            raise OverdueError(f"{error}; left are {', '.join(unfinished()[:20])}") from None

        async def no_claims() -> bool:
            return not any([await replica.metric("rouse_open_claims") for replica in self._saboteur.replicas])

        await until(no_claims, "the open claims to go to 0", 30, every=0.25)

    async def _sample(self) -> None:
        while True:
            self._auditor.tick(time.monotonic())
            await self.redis.measure()
            await asyncio.sleep(0.5)

    def _observe(self, kind: str, pod: Object) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        self._note(
            f"{metadata['resourceVersion']} {kind} {metadata['namespace']}/{metadata['name']} {pod['status']['phase']} "
            f"{spec.get('nodeName', '-')}{' terminating' * ('deletionTimestamp' in metadata)}"
        )
        self._auditor.observe(kind, pod, time.monotonic())
        self._load.observe(kind, pod)

    def _note(self, text: str) -> None:
        print(f"{datetime.now(UTC):%H:%M:%S.%f}"[:-3], text, file=self._timeline)


def _causes(error: BaseException) -> list[str]:
    if isinstance(error, BaseExceptionGroup):
        return [cause for inner in error.exceptions for cause in _causes(inner)]
    if isinstance(error, UserError):
        return [str(error)]
    return [f"the load test itself failed:\n{''.join(traceback.format_exception(error))}"]


def _keep_logs(folder: Path) -> str:
    """The logs alone: the folder also holds the sandbox's keys."""
    kept = tempfile.mkdtemp(prefix="rouse-chaos-")
    for log in folder.glob("*.log"):
        shutil.copy(log, kept)
    return kept
