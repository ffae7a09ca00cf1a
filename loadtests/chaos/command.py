"""Three replicas under a steady load and random faults, with an independent auditor."""

import argparse
import asyncio
import shutil
import tempfile
import time
import traceback
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import TextIO

from controlplane.errors import UserError
from controlplane.sandbox.cluster import Sandbox
from loadtests.chaos.auditor import Auditor
from loadtests.chaos.faults import RECOVERY_LIMIT, REPLICAS, Fault, Kind, Saboteur, draw_episodes
from loadtests.chaos.load import Load
from loadtests.chaos.redis_faults import FaultyRedis
from loadtests.options import between
from loadtests.report import Figures, Report, say
from loadtests.watching import OverdueError, PodWatch, until
from watchers.api.protocol import Api, Object

_DRAIN_LIMIT = 180.0
_REDIS_LIMIT_MB = 16
_SETTINGS = ("faults", "seed", "nodes", "lease_duration", "gang_deadline", "partial_limit")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--faults", type=between(0, 2000), default=100, help="how many faults to deal")
    add("--seed", type=int, default=1, help="fixes the faults and the jobs, though not their timing")
    add("--kinds", type=Kind, nargs="+", choices=list(Kind), default=list(Kind), help="the faults to draw from")
    add("--nodes", type=between(4, 200), default=12, help="nodes of 8 GPUs")
    add("--lease-duration", type=between(2, 30), default=4, help="the replicas' setting, in seconds")
    add("--gang-deadline", type=between(1, 60), default=8, help="the replicas' setting, in seconds")
    add("--partial-limit", type=between(0.0, 600.0), default=45.0, help="seconds that a gang may be bound in part")
    add("--keep-logs", action="store_true", help="keep the logs even without a violation")


async def run(options: argparse.Namespace) -> Report:
    report = Report("chaos", {name: getattr(options, name) for name in _SETTINGS})
    async with Sandbox(controllers=False) as sandbox, FaultyRedis(sandbox) as redis:
        # The auditor and the load have an API server of their own, so they miss nothing when Rouse's is killed.
        witness = await sandbox.add_api_server()
        with (sandbox.folder / "timeline.log").open("w") as timeline:
            trial = _Trial(options, sandbox, witness, redis, timeline)
            failures: list[str] = []
            try:
                await trial.run()
            except* Exception as errors:
                failures = _causes(errors)
        report.violations = failures + trial.violations()
        report.figures["total"] = trial.figures() | {"violations": len(report.violations)}
        if report.violations or options.keep_logs:
            report.logs = _keep_logs(sandbox.folder)
    return report


class _Trial:
    def __init__(
        self, options: argparse.Namespace, sandbox: Sandbox, witness: Api, redis: FaultyRedis, timeline: TextIO
    ) -> None:
        self._sandbox, self._redis, self._timeline = sandbox, redis, timeline
        self._episodes = draw_episodes(options.faults, options.kinds, Random(options.seed))
        self._load = Load(witness, options.nodes, Random(f"load {options.seed}"))
        self._auditor = Auditor(self._load.nodes, options.partial_limit)
        self._watch = PodWatch(witness, self._observe)
        lease, deadline = options.lease_duration, options.gang_deadline
        flags = ("--watchdog=off", f"--lease-duration={lease}s", f"--gang-deadline={deadline}s")
        self._saboteur = Saboteur(sandbox, redis, flags, lease, self._note)
        self._began = time.monotonic()
        self._longest_recovery = 0.0

    async def run(self) -> None:
        await self._load.prepare()
        async with self._watch.running(), asyncio.TaskGroup() as tasks:
            guards = [tasks.create_task(guard) for guard in (self._sandbox.supervise(), self._sample())]
            tasks.create_task(self._load.run())
            await self._recover()
            for episode in self._episodes:
                await self._endure(episode)
                if self._auditor.violations:
                    break
            await self._drain()
            for guard in guards:
                guard.cancel()
        for replica in self._saboteur.replicas:
            if replica.process.exit_code is None:
                await self._saboteur.stop(replica)

    def violations(self) -> list[str]:
        found = self._auditor.violations + self._saboteur.unclean_stops
        for replica in self._saboteur.all_replicas:
            if replica.process.ended_unasked:
                found.append(f"{replica.process.name} exited by itself, with code {replica.process.exit_code}")
            if "Traceback (most recent call last)" in replica.log:
                found.append(f"{replica.process.name} logged a traceback")
        if self._redis.peak_bytes > _REDIS_LIMIT_MB * 1e6:
            found.append(f"Redis used more than {_REDIS_LIMIT_MB} MB")
        return found

    def figures(self) -> Figures:
        auditor = self._auditor
        return {
            "duration_s": time.monotonic() - self._began,
            "faults": self._saboteur.dealt.total(),
            **{f"faults_{kind.name.lower()}": self._saboteur.dealt[kind] for kind in Kind},
            "episodes_of_several_faults": sum(len(episode) > 1 for episode in self._episodes),
            "ledger_entries_lost_in_failovers": self._redis.entries_lost,
            "pods_bound": auditor.pods_bound,
            "gangs_started": auditor.gangs_started,
            "gangs_rolled_back": auditor.gangs_rolled_back,
            "started_gangs_evicted": len(auditor.started_gangs_evicted),
            "longest_partial_gang_s": auditor.longest_partial,
            "longest_recovery_s": self._longest_recovery,
            "redis_peak_mb": self._redis.peak_bytes / 1e6,
            "longest_ledger_entries": self._redis.longest_ledger,
            "audited_events": auditor.events,
            "auditor_relists": self._watch.relists,
        }

    async def _endure(self, episode: list[Fault]) -> None:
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
        self._load.submitting = False
        try:
            await until(lambda: not self._load.unfinished, "all work to drain", _DRAIN_LIMIT)
        except OverdueError as error:
            raise OverdueError(f"{error}; left are {', '.join(self._load.unfinished[:20])}") from None

        async def no_claims() -> bool:
            return not any([await replica.metric("rouse_open_claims") for replica in self._saboteur.replicas])

        await until(no_claims, "the open claims to go to 0", 30, every=0.25)

    async def _sample(self) -> None:
        while True:
            self._auditor.tick(time.monotonic())
            await self._redis.measure()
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
