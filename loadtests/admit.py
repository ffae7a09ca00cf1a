"""A cold start: 3,000 suspended Jobs wait in 30 queues, with quota for half. Then admitted Jobs are deleted in turn."""

import argparse
import asyncio
import statistics
import time
from contextlib import aclosing
from functools import partial

from controlplane.kube.crds.install import install_all
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from loadtests import kueue, meters
from loadtests.options import add_scale
from loadtests.queues import FLAVOR, kueue_queues, queued_job
from loadtests.report import Report
from loadtests.subjects import Found, Start, compare, long_environment, measure, measure_bare
from loadtests.watching import until
from watchers.api.kinds import JOBS
from watchers.api.protocol import Api, Object

_QUEUES, _COHORTS, _REFILLS = 30, 5, 40
_COUNTED = ("jobs", "workloads", "clusterqueues", "localqueues", "events")


def configure(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    parser.add_argument("--bare", action="store_true", help="also measure a loop that only makes the three writes")
    parser.add_argument("--real-size", action="store_true", help="give each Job a template of about 10 kB")
    kueue.add_options(parser)


async def run(options: argparse.Namespace) -> Report:
    if options.kueue:
        kueue.check(*options.kueue)
    quota = max(1, round(50 * options.scale))
    jobs = [_job(number, real_size=options.real_size) for number in range(2 * _QUEUES * quota)]

    async def race(refills: int, sandbox: Sandbox, start: Start) -> Found:
        await install_all(sandbox.api)
        await manifests.create_all(sandbox.api, [*_queues(quota), *jobs])
        started: dict[str, float] = {}
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(_follow(sandbox.api, started))
            found = await _measure(sandbox, start, jobs, started, refills)
            following.cancel()
        return found

    async def race_of_kueue(sandbox: Sandbox) -> Found:
        return await race(_REFILLS, sandbox, await kueue.prepare(options.kueue[0], options.kueue[1], sandbox))

    report = await compare(Report("admit", {"jobs": len(jobs), "queues": _QUEUES}), partial(race, _REFILLS), "rouse")
    if options.kueue:
        await measure(report, "kueue", race_of_kueue)
    if options.bare:
        await measure_bare(report, partial(race, 0))
    return report


async def _measure(
    sandbox: Sandbox, start: Start, jobs: list[Object], started: dict[str, float], refills: int
) -> Found:
    async def reach(count: int, pause: float) -> None:
        await until(lambda: len(started) >= count or subject.ended_unasked, f"{count} Jobs to start", 900, pause)
        if subject.ended_unasked:
            raise subject.failure(f"exited with code {subject.exit_code}")

    half, writes = len(jobs) // 2, await meters.writes(sandbox, _COUNTED)
    beside, began = meters.cpu_seconds_beside(sandbox), time.monotonic()
    subject = start()
    await reach(half, 0.05)
    figures = {"jobs_per_s": half / (max(started.values()) - began), "first_start_s": min(started.values()) - began}
    figures["cpu_ms_per_start"] = 1000 * meters.cpu_seconds(subject) / half
    figures |= meters.cpu_beside_since(sandbox, beside, half, "start")
    await meters.settle(subject)
    violations = [f"{len(started)} Jobs started on quota for {half}"] if len(started) != half else []
    figures["cpu_ms_per_job"] = 1000 * meters.cpu_seconds(subject) / len(jobs)
    figures["writes_per_job"] = (await meters.writes(sandbox, _COUNTED) - writes) / len(jobs)
    waits = []
    for done, name in enumerate(list(started)[:refills], 1):
        deleted = time.monotonic()
        await sandbox.api.call("DELETE", JOBS.path("default", name), {"propagationPolicy": "Background"})
        await reach(half + done, 0.002)
        waits.append(1000 * (max(started.values()) - deleted))
    if waits:
        figures["refill_p50_ms"] = statistics.median(waits)
    return figures | {"rss_mb": meters.rss_megabytes(subject)}, violations


async def _follow(api: Api, started: dict[str, float]) -> None:
    listed = await api.call("GET", JOBS.path(), query={"limit": "1"})
    query = {"resourceVersion": listed["metadata"]["resourceVersion"]}
    async with aclosing(api.stream(JOBS.path(), query, idle_timeout=900)) as batches:
        async for batch in batches:
            for event in batch:
                if event["type"] == "MODIFIED" and not event["object"]["spec"]["suspend"]:
                    started.setdefault(event["object"]["metadata"]["name"], time.monotonic())


def _queues(quota: int) -> list[Object]:
    made = [FLAVOR]
    for number in range(_QUEUES):
        made += kueue_queues(f"queue-{number}", "default", {"cpu": quota}, cohortName=f"cohort-{number % _COHORTS}")
    return made


def _job(number: int, *, real_size: bool) -> Object:
    container: Object = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "1"}}}
    if real_size:
        container["env"] = long_environment(number)
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return queued_job(f"job-{number}", "default", f"queue-{number % _QUEUES}", template)
