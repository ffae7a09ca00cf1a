"""Times each command, route and page on a full cluster with a backlog."""

import argparse
import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import orjson

from controlplane.cli.client.errors import Exit
from controlplane.kube.crds.install import install_all
from controlplane.sandbox import teams
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import create_all, namespace, pod
from controlplane.sandbox.network import get
from controlplane.sandbox.replica import RouseProcess
from loadtests import meters
from loadtests.options import add_scale
from loadtests.report import Figures, Report, say

_TEAMS = 20
_JOB = "job/job-0", "-n", "team-0"
_COMMANDS = (
    *((name,) for name in ("queues", "nodes", "usage", "history", "bookings", "doctor", "crds")),
    ("jobs", "-A"),
    ("why", *_JOB),
    ("what-if", "-f", "{folder}/job.json"),
    *((name, *_JOB, "--dry-run") for name in ("hold", "release", "cancel")),
    ("snapshot", "{folder}/snapshot.json"),
    ("simulate", "{folder}/snapshot.json", "--until", "1m"),
)
_ROUTES = (
    "summary",
    "jobs",
    "namespaces/team-0/job/job-0/why",
    "queues",
    "nodes",
    "calendar",
    "racks",
    "shards",
    "usage",
)
_PAGES = "", "queues", "calendar", "usage", "history", "jobs", "jobs/team-0/Job/job-0", "gpus", "nodes", "shards"


def configure(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    parser.add_argument("--chromium", type=Path, metavar="PROGRAM", help="also time the dashboard's pages")


async def run(options: argparse.Namespace) -> Report:
    nodes, waiting, jobs = (max(_TEAMS, round(count * options.scale)) for count in (2000, 8000, 1000))
    report = Report("answers", {"nodes": nodes, "running_pods": 2 * nodes, "waiting_jobs": waiting + jobs})
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        await _fill(sandbox, nodes, waiting, jobs)
        async with RouseProcess(sandbox, "--history-database", sandbox.folder / "history.db") as rouse:
            await meters.settle(rouse.process)
            asks: dict[str, Callable[[], Awaitable[bool]]] = {"/metrics": partial(_get, f"{rouse.url}/metrics")}
            asks |= {f"/api/v1/{route}": partial(_get, f"{rouse.url}/api/v1/{route}") for route in _ROUTES}
            asks |= {f"rouse {words[0]}": partial(_command, sandbox, words) for words in _COMMANDS}
            figures = report.figures["ms"] = {name: await _time(name, ask, report) for name, ask in asks.items()}
            if options.chromium:
                figures |= await _pages(options.chromium, rouse.url)
    return report


async def _fill(sandbox: Sandbox, nodes: int, waiting: int, jobs: int) -> None:
    names, pool = [f"team-{index}" for index in range(_TEAMS)], teams.pool(nodes)
    await install_all(sandbox.api)
    await create_all(sandbox.api, [*map(namespace, names), *pool])
    made = teams.queues(dict.fromkeys(names, nodes * 8 // _TEAMS))
    for index, node in enumerate(2 * pool):
        place = {"nodeName": node["metadata"]["name"], "activeDeadlineSeconds": 3600 + index}
        made.append(pod(f"running-{index}", namespace=names[index % _TEAMS], gpus=4, spec=place))
    made += (pod(f"pod-{n}", namespace=names[n % _TEAMS], cpu=f"{1000 + n % 200}m", gpus=2) for n in range(waiting))
    made += (teams.job(names[n % _TEAMS], f"job-{n}", 1 + n % 4, 8, hours=2) for n in range(jobs))
    await create_all(sandbox.api, made)
    (sandbox.folder / "job.json").write_bytes(orjson.dumps(teams.job("team-1", "tried", 4, 8)))


async def _time(name: str, ask: Callable[[], Awaitable[bool]], report: Report) -> float:
    """Return the milliseconds that it takes the first time, since answers are cached."""
    say(f"timing {name}")
    began = time.monotonic()
    if not await ask():
        report.violations.append(f"{name} failed")
    return 1000 * (time.monotonic() - began)


async def _get(url: str) -> bool:
    return (await get(url))[0] == 200


async def _command(sandbox: Sandbox, words: tuple[str, ...]) -> bool:
    """That a job waits is an answer too."""
    arguments = [word.format(folder=sandbox.folder) for word in words]
    arguments += [] if words[0] in ("simulate", "crds") else ["--kubeconfig", str(sandbox.kubeconfig)]
    quiet = asyncio.subprocess.DEVNULL
    child = await asyncio.create_subprocess_exec(sys.executable, "-m", "controlplane.cli", *arguments, stdout=quiet)
    return await child.wait() in (Exit.OK, Exit.WAITS)


async def _pages(chromium: Path, url: str) -> Figures:
    """Time each page, in a new tab, until it shows a card or a table."""
    from playwright.async_api import async_playwright

    figures = {}
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        for name in _PAGES:
            page, began = await browser.new_page(), time.monotonic()
            await page.goto(f"{url}/#/{name}")
            await page.locator("main section, main table, main .empty").first.wait_for()
            figures[f"#/{name}"] = 1000 * (time.monotonic() - began)
            await page.close()
    return figures
