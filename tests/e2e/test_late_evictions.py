"""Deletions that reach the real API server only after their gang has been completed."""

import asyncio
from contextlib import asynccontextmanager
from random import Random

import pytest

from cache.ledger.memory import MemoryLedger
from controlplane.replica import Replica
from controlplane.runtime.settings import Settings
from controlplane.sandbox import manifests
from controlplane.scheduler.replication.members import Members
from tests.e2e.cluster import condition, eventually
from tests.e2e.test_preemption import classes
from watchers.api.protocol import ApiError


class Delaying:
    """An API client that keeps back the requests whose method and path end as given, as if they had timed out."""

    def __init__(self, api, *endings):
        self._api, self.endings, self.stream = api, endings, api.stream
        self.deletions = {}

    async def call(self, method, path, body=None, **options):
        if not f"{path} {method}".endswith(self.endings):
            return await self._api.call(method, path, body, **options)
        if method == "DELETE":
            self.deletions[path] = body
        raise ApiError(0, "no answer")

    async def deliver_in_vain(self):
        for path, body in self.deletions.items():
            with pytest.raises(ApiError, match="ResourceVersion in the precondition"):
                await self._api.call("DELETE", path, body)


@asynccontextmanager
async def replica(tenant, api):
    settings = Settings(scheduler_names=(tenant.scheduler,), gang_deadline=1, managed_resources=False)
    running = asyncio.create_task(
        Replica(settings, api, MemoryLedger(lambda: "memory"), "me", Random(0), members=Members("me")).run()
    )
    try:
        yield
    finally:
        running.cancel()
        await asyncio.wait([running])
    assert running.cancelled()


async def test_a_rollback_misses_a_gang_that_a_new_owner_has_completed(operator):
    gang = manifests.gang(operator.pod("train"), 3)
    await operator.create(operator.node("a"), *gang)
    delaying = Delaying(operator.api, "train-2/binding POST", "DELETE")
    async with replica(operator, delaying):
        await eventually(lambda: delaying.deletions, "the rollback has begun")
    async with replica(operator, operator.api):
        await operator.bound(*gang)
    await delaying.deliver_in_vain()
    assert [condition(await operator.read(pod), "DisruptionTarget")["status"] for pod in gang[:2]] == ["False"] * 2


@pytest.mark.parametrize("new_owner", [False, True])
async def test_a_preemption_misses_a_gang_that_has_been_completed_since(operator, new_owner):
    first, second = manifests.gang(operator.pod("train", cpu="1"), 2)
    preemptor = operator.pod("preemptor", await classes(operator), cpu="2")
    await operator.create(operator.node("a", cpu="2"), first, second)
    delaying = Delaying(operator.api, "train-1 DELETE")

    async def first_is_gone():
        return first["metadata"]["name"] not in [pod["metadata"]["name"] for pod in await operator.pods()]

    async def complete():
        await manifests.delete(operator.api, preemptor)
        await operator.create(first)
        await operator.bound(first)

    async with replica(operator, delaying):
        await operator.bound(first, second)
        await operator.create(preemptor)
        await eventually(lambda: delaying.deletions, "the second member's deletion is sent")
        await eventually(first_is_gone, "the first member is gone")
        if not new_owner:
            await complete()
    if new_owner:
        async with replica(operator, operator.api):
            await complete()
    await delaying.deliver_in_vain()
