"""The schedulers that are compared. Each gets a fresh control plane and the same work."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from random import Random

from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.manifests import node
from controlplane.sandbox.process import Process
from controlplane.sandbox.replica import RouseProcess
from loadtests.options import add_scale
from loadtests.report import Figures, Report, say
from watchers.api.protocol import Object

POOLS = 4
Start = Callable[[], Process]
Found = tuple[Figures, list[str]]
"""Figures and violations."""
Race = Callable[[Sandbox, Start], Awaitable[Found]]


def _rouse(sandbox: Sandbox) -> Process:
    return RouseProcess(sandbox).process


def _kube_scheduler(sandbox: Sandbox) -> Process:
    return sandbox.spawn_kube_scheduler("rouse")


SUBJECTS = {"rouse": _rouse, "kube-scheduler": _kube_scheduler}


def add_race_options(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    parser.add_argument("--subject", choices=[*SUBJECTS, "both"], default="both", help="the scheduler to measure")


def chosen_subjects(chosen: str) -> list[str]:
    return list(SUBJECTS) if chosen == "both" else [chosen]


async def compare(report: Report, race: Race, chosen: str) -> Report:
    async def race_of(subject: str, sandbox: Sandbox) -> Found:
        return await race(sandbox, partial(SUBJECTS[subject], sandbox))

    for subject in chosen_subjects(chosen):
        await measure(report, subject, partial(race_of, subject))
    return report


async def measure_bare(report: Report, race: Race) -> None:
    async def race_of(sandbox: Sandbox) -> Found:
        command = sys.executable, "-m", "loadtests.bare", report.test, sandbox.kubeconfig
        return await race(sandbox, partial(sandbox.spawn, "bare", *command, env=os.environ))

    await measure(report, "bare-loop", race_of)


async def measure(report: Report, column: str, work: Callable[[Sandbox], Awaitable[Found]]) -> None:
    say(f"Measuring {column}")
    async with Sandbox(controllers=False, kubelets=False) as sandbox:
        report.figures[column], violations = await work(sandbox)
    report.violations += [f"{column}: {violation}" for violation in violations]


def pooled_nodes(count: int) -> list[Object]:
    return [
        node(f"node-{index}", gpus=8, labels={"pool": f"pool-{index % POOLS}", "rack": f"rack-{index // 16}"})
        for index in range(count)
    ]


def long_environment(seed: int) -> list[Object]:
    """About 10 kB of variables, as a real training job has."""
    rng, paths = Random(seed), ("datasets/shards", "checkpoints/runs", "cache/tokenizer", "logs/tensorboard")
    values = (f"/mnt/{rng.choice(paths)}/{rng.getrandbits(48):012x}/index.json" for _ in range(110))
    return [{"name": f"TRAINING_OPTION_{index}", "value": each} for index, each in enumerate(values)]
