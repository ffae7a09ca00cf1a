"""A steady load that asks for more than the nodes have, and looks after its pods as a job controller would."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from controlplane.sandbox import manifests
from watchers.api.protocol import Api, ApiError, Object

NAMESPACES = [f"team-{index}" for index in range(12)]
PRIORITIES = {"low": 10, "normal": 100, "high": 1000}
_DEMAND = 1.75  # times the GPUs
_SUBMIT_EVERY = 0.1  # seconds, at the fastest


@dataclass(eq=False)
class _Job:
    pods: Sequence[Object]
    minimum: int
    gpus: int
    seconds: float
    bound: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    missing: set[str] = field(default_factory=set)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Load:
    """A gang's pods end only after the gang has started, so one that is bound in part cannot resolve by itself."""

    def __init__(self, api: Api, nodes: int, rng: Random) -> None:
        self._api, self._rng = api, rng
        # Not all of them: so many changes wake a job that may preempt, that a lost wake would stay hidden.
        self._policies = dict.fromkeys(PRIORITIES, "Never") | {"high": "PreemptLowerPriority"}
        self.nodes = manifests.fleet(gpu_nodes=nodes)
        self._jobs: set[_Job] = set()
        self._by_pod: dict[str, _Job] = {}
        self.submitting = True

    @property
    def unfinished(self) -> list[str]:
        return sorted(self._by_pod)

    async def prepare(self) -> None:
        header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        classes = [
            header | {"metadata": {"name": name}, "value": value, "preemptionPolicy": self._policies[name]}
            for name, value in PRIORITIES.items()
        ]
        await manifests.create_all(self._api, [*self.nodes, *classes, *map(manifests.namespace, NAMESPACES)])

    async def run(self) -> None:
        numbers = itertools.count()
        async with asyncio.TaskGroup() as tasks:
            while self.submitting:
                if sum(job.gpus for job in self._jobs) < _DEMAND * 8 * len(self.nodes):
                    job = self._draw(f"job-{next(numbers)}")
                    self._jobs.add(job)
                    self._by_pod |= dict.fromkeys(map(_name, job.pods), job)
                    tasks.create_task(self._see_through(job))
                await asyncio.sleep(_SUBMIT_EVERY)

    def observe(self, kind: str, pod: Object) -> None:
        name = _name(pod)
        if not (job := self._by_pod.get(name)):
            return
        if kind == "DELETED" or "deletionTimestamp" in pod["metadata"]:
            job.bound.discard(name)
        elif pod["spec"].get("nodeName"):
            job.bound.add(name)
        if kind == "DELETED":
            job.missing.add(name)
        elif pod["status"]["phase"] == "Succeeded":
            job.ended.add(name)
        job.changed.set()

    def _draw(self, name: str) -> _Job:
        rng = self._rng
        size = rng.choice((1, 1, 1, 1, 2, 3, 4, 6, 8))
        gpus, seconds = rng.choice((1, 2, 4, 8) if size <= 3 else (1, 2)), rng.randint(1, 4)
        template = manifests.pod(
            name,
            namespace=rng.choice(NAMESPACES),
            cpu=str(rng.choice((1, 4, 16))),
            memory=rng.choice(("8Gi", "64Gi")),
            gpus=gpus,
            run_for=f"{seconds}s" if size == 1 else None,
            spec={"priorityClassName": rng.choice(list(PRIORITIES))},
        )
        minimum = size - 1 if size > 3 and rng.random() < 0.25 else size
        return _Job([template] if size == 1 else manifests.gang(template, size, minimum), minimum, gpus * size, seconds)

    async def _see_through(self, job: _Job) -> None:
        job.missing = set(map(_name, job.pods))
        if len(job.pods) == 1:
            await self._keep_pods(job, lambda: bool(job.ended))
        else:
            await self._keep_pods(job, lambda: len(job.bound) >= job.minimum)
            await asyncio.sleep(job.seconds)
        # Those that still wait go first, or they would take the places of the others.
        for pod in sorted(job.pods, key=lambda pod: _name(pod) in job.bound):
            await self._clear(pod, succeed=_name(pod) in job.bound - job.ended)
        self._jobs.remove(job)
        for pod in job.pods:
            del self._by_pod[_name(pod)]

    async def _keep_pods(self, job: _Job, done: Callable[[], bool]) -> None:
        """Creates the pods, and creates again under its old name any that is evicted."""
        while not done():
            job.changed.clear()
            missing, job.missing = job.missing, set()
            await manifests.create_all(self._api, [pod for pod in job.pods if _name(pod) in missing], concurrency=2)
            await job.changed.wait()

    async def _clear(self, pod: Object, *, succeed: bool) -> None:
        try:
            if succeed:
                await manifests.patch(self._api, pod, {"status": {"phase": "Succeeded"}}, "status")
            await manifests.delete(self._api, pod)
        except ApiError as error:
            if error.status != 404:
                raise


def _name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"
