"""Gangs that are created, waited for, and deleted as soon as they are bound."""

import asyncio
import itertools
import time
from typing import NamedTuple

from controlplane.sandbox import manifests
from loadtests.blocked.backlog import offered_gang
from watchers.api.protocol import Api, Object


class Timing(NamedTuple):
    """Seconds from the moment at which the gang was due. Creation is the API server's part alone."""

    created: float
    bound: float


class Offers:
    def __init__(self, api: Api, patience: float) -> None:
        self._api, self._patience = api, patience
        self._numbers = itertools.count()
        self._awaited: dict[str, asyncio.Event] = {}
        self.given_up = 0
        self.wrongly_bound: set[str] = set()

    def observe(self, _: str, bound_pod: Object) -> None:
        name = bound_pod["metadata"]["name"]
        if name in self._awaited:
            self._awaited[name].set()
        elif name.startswith("blocked-"):
            self.wrongly_bound.add(name)

    async def flood(self, at_once: int, seconds: float) -> tuple[list[Timing], float]:
        """Each gang that ends makes way for the next. Also returns how long that took."""
        timings, began = [], time.monotonic()

        async def one_after_another() -> None:
            while time.monotonic() < began + seconds:
                timings.append(await self._offer(time.monotonic()))

        async with asyncio.TaskGroup() as tasks:
            for _ in range(at_once):
                tasks.create_task(one_after_another())
        return timings, time.monotonic() - began

    async def pace(self, rate: float, seconds: float) -> list[Timing]:
        """On time, however slow the earlier ones are."""
        offered, began = [], time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            for turn in range(max(1, round(rate * seconds))):
                await asyncio.sleep(began + turn / rate - time.monotonic())
                offered.append(tasks.create_task(self._offer(began + turn / rate)))
        return [task.result() for task in offered]

    async def _offer(self, due: float) -> Timing:
        pods = offered_gang(next(self._numbers))
        binds = {pod["metadata"]["name"]: asyncio.Event() for pod in pods}
        self._awaited |= binds
        await manifests.create_all(self._api, pods, len(pods))
        created = time.monotonic() - due
        try:
            async with asyncio.timeout(self._patience):
                for name in binds:
                    await binds[name].wait()
        except TimeoutError:
            self.given_up += 1
        timing = Timing(created, time.monotonic() - due)
        await asyncio.gather(*(manifests.delete(self._api, pod) for pod in pods))
        for name in binds:
            del self._awaited[name]
        return timing
