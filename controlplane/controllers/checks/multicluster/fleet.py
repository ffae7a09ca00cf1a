"""Connects to and disconnects from worker clusters as their MultiKueueCluster objects come and go."""

import asyncio

from controlplane.controllers.checks.multicluster.worker import Link, Worker, read_source
from controlplane.controllers.checks.site import Made, made_for
from controlplane.controllers.checks.table import ConfigObjects
from controlplane.runtime.pulse import Pulse, wall
from watchers.api.protocol import Kind
from watchers.readers.fields import Fields
from watchers.workloads.conditions import read_conditions
from watchers.workloads.kinds import WORKLOADS
from watchers.workloads.members import Key


class Fleet:
    def __init__(self, link: Link, clusters: ConfigObjects) -> None:
        self.workers: dict[str, Worker] = {}
        self._link, self._clusters, self._pulse = link, clusters, Pulse()
        self._missed: dict[str, float] = {}
        clusters.listeners.append(self._pulse.notify)

    def knows(self, name: str) -> bool:
        return name in self._clusters.objects

    def sees(self, name: str, kind: Kind) -> bool:
        return name in self.workers and self.workers[name].sees(kind)

    def objects_by_worker(self, key: Key) -> dict[str, list[Made]]:
        """Return a Workload's objects by reachable worker. Two workers may be one cluster; each gets its own."""
        found = {}
        for name, worker in self.workers.items():
            if worker.site and key in worker.site.by_workload and worker.sees(WORKLOADS):
                others = self._clusters.objects.keys() - {name}
                found[name] = [each for each in worker.site.of(key) if made_for(each.obj).text("worker") not in others]
        return found

    def lost_since(self, name: str, kind: Kind) -> float | None:
        """Return since when the worker has been unreachable or undeclared, or None if it is neither."""
        if self.knows(name):
            return self.workers[name].lost_since(kind) if name in self.workers else None
        return self._missed.setdefault(name, wall())

    def obstacle(self, name: str, kind: Kind) -> str:
        return self.workers[name].obstacle(kind) if name in self.workers else "has no MultiKueueCluster"

    async def run(self) -> None:
        running: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                sources = {name: read_source(self._clusters.spec(name)) for name in self._clusters}
                for name in [name for name, worker in self.workers.items() if worker.source != sources.get(name)]:
                    del self.workers[name]
                    running.pop(name).cancel()
                for name in sorted(sources.keys() - self.workers.keys()):
                    self._missed.pop(name, None)
                    self.workers[name] = Worker(self._link, sources[name], self._down_since(name))
                    running[name] = tasks.create_task(self.workers[name].run(), name=f"worker {name}")
                self._link.changed()
                await self._pulse.wait()

    def _down_since(self, name: str) -> float | None:
        """Return since when the worker has been inactive. The condition outlasts a restart, so the timeout does too."""
        active = read_conditions(Fields(self._clusters.objects[name]).child("status"))["Active"]
        return active.since if active.reason and not active.holds else None
