"""A scheduler on a half-taken cluster of its own, and what the gangs offered to it have cost."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np

from controlplane.kube.crds.install import install_all
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import Sandbox
from controlplane.sandbox.process import Process
from loadtests import meters
from loadtests.blocked import backlog
from loadtests.blocked.offers import Offers, Timing
from loadtests.report import Figures
from loadtests.subjects import SUBJECTS
from loadtests.watching import PodWatch


class Stand:
    def __init__(self, sandbox: Sandbox, subject: Process, offers: Offers) -> None:
        self.sandbox, self.subject, self.offers = sandbox, subject, offers
        self._paced: list[Timing] = []
        self._flooded = defaultdict[str, float](float)
        self._cpu = defaultdict[str, float](float)

    async def pace(self, rate: float, seconds: float) -> None:
        self._paced += await self.offers.pace(rate, seconds)

    async def flood(self, at_once: int, seconds: float) -> None:
        before, given_up = self._cpu_seconds(), self.offers.given_up
        gangs, took = await self.offers.flood(at_once, seconds)
        for name, total in self._cpu_seconds().items():
            self._cpu[name] += total - before[name]
        self._flooded["offered"] += len(gangs)
        self._flooded["bound"] += len(gangs) - (self.offers.given_up - given_up)
        self._flooded["seconds"] += took

    def take_figures(self) -> Figures:
        """Of the gangs since the last call."""
        median, p95 = np.percentile([timing.bound for timing in self._paced], (50, 95))
        figures = {
            "gangs_per_s": self._flooded["bound"] / self._flooded["seconds"],
            "p50_ms": 1000 * float(median),
            "p95_ms": 1000 * float(p95),
            "creation_p95_ms": 1000 * float(np.percentile([timing.created for timing in self._paced], 95)),
            **{f"{name}_ms_per_gang": 1000 * spent / self._flooded["offered"] for name, spent in self._cpu.items()},
            "rss_mb": meters.rss_megabytes(self.subject),
        }
        for tally in (self._paced, self._flooded, self._cpu):
            tally.clear()
        return figures

    def _cpu_seconds(self) -> dict[str, float]:
        beside = meters.cpu_seconds_beside(self.sandbox)
        return {"cpu": meters.cpu_seconds(self.subject)} | {f"{name}_cpu": total for name, total in beside.items()}


@asynccontextmanager
async def standing(sandbox: Sandbox, subject: str, nodes: int, patience: float) -> AsyncIterator[Stand]:
    api = sandbox.api
    await install_all(api, (each for each in DEFINITIONS if each.name.endswith("scheduling.volcano.sh")))
    await manifests.create_all(api, backlog.cluster(nodes))
    await manifests.create_all(api, backlog.residents(nodes))
    stand = Stand(sandbox, SUBJECTS[subject](sandbox), Offers(api, patience))
    async with PodWatch(api, stand.offers.observe, "spec.nodeName!=").running():
        yield stand
