"""Simulates hard cases, and a mix of every feature at two sizes, and times each step of the scheduling cycle."""

import argparse
import asyncio
import multiprocessing
import time

import numpy as np

from cache.model.reservation import Reservation
from controlplane.runtime.settings import Settings
from controlplane.server.garbage import uncollected
from controlplane.simulator.run import Simulation, at_end_of
from controlplane.simulator.scenario import scenario_of
from loadtests.cliffs.cases import CASES
from loadtests.cliffs.mixed import SECONDS, mixed
from loadtests.options import add_scale
from loadtests.report import Figures, Report, say
from watchers.api.protocol import Object
from watchers.manifests import documents_of

_MIXED_NODES = {"mixed": 32, "mixed_tenfold": 320}
_CASE_SECONDS, _LONG_STEP = 900, 0.05


def configure(parser: argparse.ArgumentParser) -> None:
    add_scale(parser)
    parser.add_argument("--case", choices=[*CASES, *_MIXED_NODES], action="append", help="instead of all")
    parser.add_argument("--seed", type=int, default=0, help="of the mix")


async def run(options: argparse.Namespace) -> Report:
    report = Report("cliffs", {"scale": options.scale, "seed": options.seed})
    for name in options.case or [*CASES, *_MIXED_NODES]:
        say(f"simulating {name}")
        if name in CASES:
            objects, until = CASES[name](options.scale), _CASE_SECONDS
        else:
            objects, until = mixed(max(32, round(_MIXED_NODES[name] * options.scale)), options.seed), SECONDS
        figures = report.figures[name] = await _in_a_child(objects, until)
        if figures["errors"]:
            report.violations.append(f"planning or binding failed in {name}")
    return report


async def _in_a_child(objects: list[Object], until: float) -> Figures:
    """A simulation needs an event loop of its own, and a thread could not be interrupted."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result = pool.apply_async(_measure, (objects, until))
        while not result.ready():
            await asyncio.sleep(0.05)
        return result.get()


def _measure(objects: list[Object], until: float) -> Figures:
    steps: list[float] = []

    def time_steps(simulation: Simulation) -> None:
        engine = simulation.replica.engine
        step = engine.step

        def timed(now: float) -> list[Reservation] | None:
            began = time.thread_time()
            made = step(now)
            steps.append(time.thread_time() - began)
            return made

        engine.step = timed  # type: ignore[method-assign]

    def figures(simulation: Simulation) -> Figures:
        outcome = simulation.outcome()
        return {
            "jobs": len(outcome["jobs"]),
            "jobs_waiting": len(outcome["waiting"]),
            "evictions": len(outcome["evictions"]),
            "errors": simulation.replica.engine.tallies.errors,
            "planning_ms_per_job": 1000 * sum(steps) / len(outcome["jobs"]),
            "step_p99_ms": 1000 * float(np.percentile(steps, 99)),
            "step_max_ms": 1000 * max(steps),
            "steps_over_50_ms": sum(each > _LONG_STEP for each in steps),
        }

    with uncollected():  # `rouse run` collects garbage between steps.
        scenario = scenario_of(documents_of(objects, "object"))
        return at_end_of(scenario, Settings(), figures, until=until, prepare=time_steps)
