"""Jobs of mixed priority in ClusterQueues that borrow from each other, reclaim and preempt."""

import asyncio
import itertools
from random import Random

from controlplane.kube.crds.install import install_all
from controlplane.kube.crds.table import DEFINITIONS
from controlplane.sandbox import manifests
from loadtests import queues
from loadtests.chaos.load import NAMESPACES, PRIORITIES
from watchers.api.kinds import JOBS
from watchers.api.protocol import Api, Object

_TEAMS = NAMESPACES[:3]
_PREEMPTION = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
_NEVER_FAILS = 1000


class QueuedLoad:
    """It needs the Job controller and the garbage collector, and the namespaces and priorities of the other load."""

    def __init__(self, api: Api, nodes: int, rng: Random) -> None:
        self._api, self._nodes, self._rng = api, nodes, rng
        self._guarantee = max(2, nodes // 2)
        self.quota = {manifests.GPU: str(self._guarantee * len(_TEAMS))}
        """Of the whole cohort."""
        self.submitting = True
        self.unfinished: list[str] = []
        self.finished = 0

    async def prepare(self) -> None:
        await install_all(self._api, (each for each in DEFINITIONS if "kueue" in each.name))
        quotas = {"cpu": 1000, "memory": "1Ti", manifests.GPU: self._guarantee}
        made = (queues.kueue_queues(team, team, quotas, cohortName="all", preemption=_PREEMPTION) for team in _TEAMS)
        await manifests.create_all(self._api, [queues.FLAVOR, *itertools.chain(*made)])

    async def run(self) -> None:
        numbers = itertools.count()
        while self.submitting or self.unfinished:
            waiting = []
            for job in (await self._api.call("GET", JOBS.path()))["items"]:
                if any(each["type"] == "Complete" for each in job["status"].get("conditions", ())):
                    await manifests.delete(self._api, job | {"apiVersion": JOBS.api_version, "kind": "Job"})
                    self.finished += 1
                else:
                    waiting.append(job)
            new = [self._draw(next(numbers)) for _ in range(self._nodes - len(waiting)) if self.submitting]
            self.unfinished = [job["metadata"]["name"] for job in (*waiting, *new)]
            await manifests.create_all(self._api, new, concurrency=2)
            await asyncio.sleep(0.5)

    def _draw(self, number: int) -> Object:
        rng = self._rng
        team, size, priority = (
            rng.choice(_TEAMS),
            rng.randint(1, 2),
            {"priorityClassName": rng.choice(list(PRIORITIES))},
        )
        pod = manifests.pod("", gpus=rng.randint(1, 2), run_for=f"{rng.randint(1, 4)}s", spec=priority)
        template = {"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]}
        # An evicted Job counts its deleted pods as failures.
        counts = {"parallelism": size, "completions": size, "backoffLimit": _NEVER_FAILS}
        return queues.queued_job(f"queued-{number}", team, team, template, **counts)
