"""Three replicas under a steady load and random faults, with an independent auditor."""

import argparse
from collections.abc import AsyncIterator
from random import Random

from loadtests.chaos.faults import Fault, draw_episodes
from loadtests.chaos.trial import Trial, add_trial_options, hold
from loadtests.options import between
from loadtests.report import Figures, Report

_SETTINGS = ("faults", "seed", "nodes", "lease_duration", "gang_deadline", "partial_limit")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--faults", type=between(0, 2000), default=100, help="how many faults to deal")
    add_trial_options(parser)


async def run(options: argparse.Namespace) -> Report:
    async def episodes() -> AsyncIterator[list[Fault]]:
        for episode in draw_episodes(options.faults, options.kinds, Random(options.seed)):
            yield episode

    async def executor(trial: Trial) -> Figures:
        await trial.run(episodes())
        return {}

    report = Report("chaos", {name: getattr(options, name) for name in _SETTINGS})
    await hold(options, report, executor)
    return report
